#include "cuda/gpu_info.h"

#include "base/error.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

int vram_get_cores_per_multiprocessor(int major, int minor)
{
    static const struct {
        int first, last, cores;
    } architectures[] = {
        {30, 37, 192}, {50, 53, 128},   {60, 60, 64},    {61, 62, 128},   {70, 80, 64},
        {86, 90, 128}, {100, 107, 128}, {110, 110, 128}, {120, 121, 128},
    };
    int capability = major * 10 + minor;
    for (size_t i = 0; i < VRAM_COUNT(architectures); i++) {
        if (capability >= architectures[i].first && capability <= architectures[i].last)
            return architectures[i].cores;
    }
    return 0;
}

void vram_format_uuid(vram_gpu_info *gpu, const char *prefix, const unsigned char uuid[16])
{
    struct vram_text text = vram_text_init(gpu->uuid, sizeof gpu->uuid);
    vram_text_append(&text, "%s", prefix);
    for (int i = 0; i < 16; i++)
        vram_text_append(&text, "%s%02x", i == 0 || i == 4 || i == 6 || i == 8 || i == 10 ? "-" : "", uuid[i]);
}

static const char *find_next_entry(const char *entry)
{
    const char *comma = strchr(entry, ',');
    return comma ? comma + 1 : NULL;
}

/* As CUDA does, this ignores whatever follows the digits. */
static int parse_index(const char *entry)
{
    char *end = NULL;
    long number = strtol(entry, &end, 10);
    return end == entry || number < 0 || number > INT16_MAX ? -1 : (int)number;
}

int vram_get_physical_index(int ordinal)
{
    const char *entry = getenv("CUDA_VISIBLE_DEVICES");
    if (!entry)
        return ordinal;
    while (entry && ordinal-- > 0)
        entry = find_next_entry(entry);
    return entry ? parse_index(entry) : -1;
}

static int find_gpu(const char *entry, const vram_gpu_info *physical_gpus, int count)
{
    if (strncmp(entry, "GPU-", 4) != 0)
        return parse_index(entry) < count ? parse_index(entry) : -1;
    int match = -1;
    for (int index = 0; index < count; index++) {
        if (strncmp(physical_gpus[index].uuid, entry, strcspn(entry, ",")) != 0)
            continue;
        if (match >= 0)
            return -1;
        match = index;
    }
    return match;
}

int vram_list_visible_indices(const vram_gpu_info *physical_gpus, int count, int *indices)
{
    const char *entry = getenv("CUDA_VISIBLE_DEVICES");
    if (!entry) {
        for (int index = 0; index < count; index++)
            indices[index] = index;
        return count;
    }
    int visible_count = 0;
    uint64_t seen = 0;
    for (int index = 0; entry && (index = find_gpu(entry, physical_gpus, count)) >= 0; entry = find_next_entry(entry)) {
        if (seen >> index & 1)
            return 0;
        seen |= UINT64_C(1) << index;
        indices[visible_count++] = index;
    }
    return visible_count;
}

vram_status vram_report_no_visible_gpu(void)
{
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    if (!list)
        return VRAM_FAIL(VRAM_ERR_NO_DEVICE, "There is no GPU: none is visible to the NVIDIA driver.");
    return VRAM_FAIL(VRAM_ERR_NO_DEVICE, "There is no GPU: none is visible with CUDA_VISIBLE_DEVICES=\"%s\".",
                     vram_escape_string(list).text);
}
