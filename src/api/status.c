#include "base/error.h"

#define TEXT_OF(number) #number
#define VERSION_TEXT(major, minor, patch) TEXT_OF(major) "." TEXT_OF(minor) "." TEXT_OF(patch)

const char *vram_last_error(void)
{
    return vram_get_error_message();
}

const char *vram_status_name(vram_status status)
{
    static const char *const names[] = {
        [VRAM_OK] = "VRAM_OK",
        [VRAM_ERR_OUT_OF_MEMORY] = "VRAM_ERR_OUT_OF_MEMORY",
        [VRAM_ERR_INVALID_ARGUMENT] = "VRAM_ERR_INVALID_ARGUMENT",
        [VRAM_ERR_INVALID_POINTER] = "VRAM_ERR_INVALID_POINTER",
        [VRAM_ERR_NO_DEVICE] = "VRAM_ERR_NO_DEVICE",
        [VRAM_ERR_CONFIG] = "VRAM_ERR_CONFIG",
        [VRAM_ERR_CAPTURING] = "VRAM_ERR_CAPTURING",
        [VRAM_ERR_FORKED] = "VRAM_ERR_FORKED",
        [VRAM_ERR_BUSY] = "VRAM_ERR_BUSY",
        [VRAM_ERR_CUDA] = "VRAM_ERR_CUDA",
        [VRAM_ERR_OVERRUN] = "VRAM_ERR_OVERRUN",
    };
    return (size_t)status < VRAM_COUNT(names) ? names[status] : "an unknown status";
}

const char *vram_version(void)
{
    return VERSION_TEXT(VRAM_VERSION_MAJOR, VRAM_VERSION_MINOR, VRAM_VERSION_PATCH);
}
