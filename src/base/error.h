/* Errors: a message per thread for vram_last_error, and lines on stderr. */
#pragma once

#include "base/compiler.h"
#include "vram.h"

enum { VRAM_ERROR_MAX = 1024 };

/* Sets this thread's last error. The arguments may include the previous one. */
void vram_set_error(const char *format, ...) VRAM_PRINTF(1) VRAM_COLD;
const char *vram_get_error_message(void);
unsigned long vram_get_error_count(void); /* how many this thread has set */

/* `return VRAM_FAIL(status, "A complete message.")`. A macro, so that static analysis sees the status come back. */
#define VRAM_FAIL(status, ...) (vram_set_error(__VA_ARGS__), (status))

#define VRAM_FAIL_NO_HOST_MEMORY() \
    VRAM_FAIL(VRAM_ERR_OUT_OF_MEMORY, "The host has no memory left for the library's own records.")

/* One line on stderr, after "vram: ". */
void vram_warn(const char *format, ...) VRAM_PRINTF(1) VRAM_COLD;

/* Writes it all, through interruptions and without SIGPIPE, SIGXFSZ or cancellation.
 * Returns 0 or the errno; errno itself is kept. */
int vram_write_all(int fd, const void *data, size_t bytes);

#define VRAM_NULL_ARGUMENT(name) VRAM_FAIL(VRAM_ERR_INVALID_ARGUMENT, "The argument `%s` must not be NULL.", name)
