/* LOG.buf: a copy of the sink's buffer in a mapped file, so that it outlives a killed process. file_format.h has the
 * layout. A store to a file that has been truncated raises SIGBUS, so it is written only where that can be caught. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* Replaces only a buffer file, or an empty one. */
bool vram_buffer_create(const char *path, size_t bytes, mode_t mode, uint64_t run_id);
bool vram_buffer_is_at(const char *path);  /* and has its full size */
void vram_buffer_remove(const char *path); /* if that is its name */
void vram_buffer_close(void);

/* Installs the SIGBUS handler. False if this thread blocks the signal, or the program has replaced our handler. */
bool vram_buffer_arm_handler(void);

/* Empties it, and records where in the log its next text belongs. */
void vram_buffer_restart(uint64_t part, size_t log_offset);
void vram_buffer_append(size_t offset, const char *text, size_t bytes);
