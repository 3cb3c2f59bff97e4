/* What the library, which writes a log's files, and the tool, which reads them, must agree on. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#define VRAM_HEADER_PREFIX "libvram log; "
#define VRAM_TRAILER_PREFIX "libvram end; "

#define VRAM_BUFFER_SUFFIX ".buf"
#define VRAM_ROTATED_SUFFIX ".1"
#define VRAM_NEXT_PART_SUFFIX ".next"
#define VRAM_CRASHED_SUFFIX ".crashed-" /* followed by the run's id */

#define VRAM_BUFFER_MAGIC "vrambuf1"

enum { VRAM_BUFFER_MAX_BYTES = 262144 }; /* the kernel takes a fifth less time per byte than with writes of 64 KiB */

/* The layout of LOG.buf. Its text belongs at `log_offset` in the log, which may already hold some or all of it. */
struct vram_mapped_buffer {
    char magic[8];
    uint64_t run;                /* the header's Run */
    _Atomic uint64_t part;       /* the header's Part */
    _Atomic uint64_t log_offset; /* in bytes from the start of the file */
    _Atomic uint64_t length;     /* of whole events in `text`; set to 0 before `part` or `log_offset` changes */
    uint64_t unused[3];
    char text[];
};
