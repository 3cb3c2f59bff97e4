/* The spellings of a device's name. */
#pragma once

#include <stdbool.h>

enum vram_name_kind { VRAM_NAME_GPU, VRAM_NAME_CUDA, VRAM_NAME_CPU, VRAM_NAME_PINNED, VRAM_NAME_MANAGED };

extern const char *const vram_name_words[VRAM_NAME_MANAGED + 1]; /* by kind */

enum { VRAM_CURRENT_NUMBER = -1 }; /* "cuda" alone is the thread's current device, as in PyTorch */

struct vram_device_name {
    enum vram_name_kind kind;
    int number;
};

/* gpu:1, /gpu:1, /device:GPU:1, /job:localhost/replica:0/task:0/device:GPU:1, gpu(1), GPU[1]; the other words alike.
 * Also gpu, gpu(), gpu1 (not for pinned and managed, which can name partitions), /physical_device:GPU:1, which is
 * cuda:1, and "GPU[1] model". False for anything else, such as a partition's name. */
bool vram_parse_device_name(const char *text, struct vram_device_name *out);
