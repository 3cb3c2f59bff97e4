/* Arrays. The log has the size of the data, and the limit is charged with the padding too. */
#include "interpose/hooks/handlers.h"

/* A bound on the tiles that the driver pads each level to. */
enum { TILE_WIDTH_BITS = 64 * 8, MAX_TILE_HEIGHT = 128, MIN_TILE_HEIGHT = 8 };

/* By value, because CUDA 12.0 does not name them. */
static const struct {
    unsigned char format, bits;
} packed_formats[] = {
    {0x50, 32},                                                             /* UNORM_INT_101010_2 */
    {0x9f, 24}, {0xa1, 24}, {0xa2, 16}, {0xa3, 32}, {0xa4, 32},             /* P010, P016, NV16, P210, P216 */
    {0xa5, 16}, {0xa6, 32}, {0xa7, 32}, {0xa8, 32}, {0xa9, 32},             /* YUY2, Y210, Y216, AYUV, Y410 */
    {0xb0, 12}, {0xb1, 64}, {0xb2, 24}, {0xb3, 48}, {0xb4, 24}, {0xb5, 48}, /* NV12, Y416, and 4:4:4 in 8 or 16 bits */
};

static size_t get_element_bits(const CUDA_ARRAY3D_DESCRIPTOR *shape)
{
    size_t channels = shape->NumChannels;
    for (size_t i = 0; i < VRAM_COUNT(packed_formats); i++) {
        if (packed_formats[i].format == shape->Format)
            return packed_formats[i].bits;
    }
    switch ((int)shape->Format) {
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
    case CU_AD_FORMAT_UNORM_INT16X1 ... CU_AD_FORMAT_UNORM_INT16X4:
    case CU_AD_FORMAT_SNORM_INT16X1 ... CU_AD_FORMAT_SNORM_INT16X4:
        return 16 * channels;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
        return 32 * channels;
    case CU_AD_FORMAT_BC1_UNORM ... CU_AD_FORMAT_BC1_UNORM_SRGB:
    case CU_AD_FORMAT_BC4_UNORM ... CU_AD_FORMAT_BC4_SNORM:
        return 4;
    case CU_AD_FORMAT_BC2_UNORM ... CU_AD_FORMAT_BC3_UNORM_SRGB:
    case CU_AD_FORMAT_BC5_UNORM ... CU_AD_FORMAT_BC7_UNORM_SRGB:
        return 8;
    default:
        return 8 * channels;
    }
}

static size_t get_level_extent(size_t length, unsigned level)
{
    return vram_max(length >> level, 1);
}

/* An array that is sparse, or mapped later, has no memory of its own. Layers and faces do not shrink with the level. */
static size_t get_array_bytes(const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels, bool is_padded)
{
    size_t bits = 0;
    if (!shape || !shape->Width || shape->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING))
        return 0;
    bool layered = shape->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
    size_t longest = vram_max(vram_max(shape->Width, shape->Height), layered ? 0 : shape->Depth);
    for (unsigned level = 0; level < vram_max(levels, 1) && level < 64 && longest >> level; level++) {
        size_t row_bits = vram_saturating_mul(get_level_extent(shape->Width, level), get_element_bits(shape));
        size_t row_count = get_level_extent(shape->Height, level);
        if (is_padded && row_bits < SIZE_MAX / 2 && row_count < SIZE_MAX / 2) {
            row_bits = vram_round_up(row_bits, TILE_WIDTH_BITS);
            row_count = vram_round_up(row_count, row_count > MIN_TILE_HEIGHT ? MAX_TILE_HEIGHT : MIN_TILE_HEIGHT);
        }
        size_t plane_count = get_level_extent(shape->Depth, layered ? 0 : level);
        if (__builtin_add_overflow(bits, vram_saturating_mul(vram_saturating_mul(row_bits, row_count), plane_count),
                                   &bits))
            return SIZE_MAX;
    }
    return bits / 8;
}

/* The driver reports the size only of an array whose mapping is deferred, which has no memory. 0 if it has no such
 * arrays. `levels` is 0 for an array that is not mipmapped. */
static size_t query_padded_bytes(CUDA_ARRAY3D_DESCRIPTOR shape, unsigned levels)
{
    CUDA_ARRAY_MEMORY_REQUIREMENTS requirements = {0};
    CUdevice device = 0;
    CUarray array = NULL;
    CUmipmappedArray mipmaps = NULL;
    shape.Flags |= CUDA_ARRAY3D_DEFERRED_MAPPING;
    vram_driver.cuCtxGetDevice(&device);
    if (!levels && vram_driver.cuArray3DCreate(&array, &shape) == CUDA_SUCCESS) {
        vram_driver.cuArrayGetMemoryRequirements(&requirements, array, device);
        vram_driver.cuArrayDestroy(array);
    } else if (levels && vram_driver.cuMipmappedArrayCreate(&mipmaps, &shape, levels) == CUDA_SUCCESS) {
        vram_driver.cuMipmappedArrayGetMemoryRequirements(&requirements, mipmaps, device);
        vram_driver.cuMipmappedArrayDestroy(mipmaps);
    }
    return vram_round_up(requirements.size, vram_max(requirements.alignment, 1));
}

/* An array has no address to tell which page it shares, so a small one is charged its share of a page of equal ones. */
static struct vram_hooked_allocation describe_array(const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels)
{
    int ordinal = vram_get_context_ordinal();
    struct vram_hooked_allocation allocation =
        vram_describe_allocation(ordinal, get_array_bytes(shape, levels, false), VRAM_KIND_ARRAY);
    if (!allocation.request.allocation.bytes || vram_get_external_limit_bytes(ordinal) == SIZE_MAX)
        return allocation;
    size_t bytes = query_padded_bytes(*shape, levels);
    bytes = vram_get_driver_bytes(bytes ? bytes : get_array_bytes(shape, levels, true));
    allocation.request.required_bytes =
        bytes < VRAM_DRIVER_PAGE_BYTES ? VRAM_DRIVER_PAGE_BYTES / (VRAM_DRIVER_PAGE_BYTES / bytes) : bytes;
    return allocation;
}

CUresult vram_on_create_array(const struct vram_hooked_call *call, CUarray *out, const CUDA_ARRAY_DESCRIPTOR *shape)
{
    CUDA_ARRAY3D_DESCRIPTOR flat = {0};
    if (shape)
        flat = (CUDA_ARRAY3D_DESCRIPTOR){shape->Width, shape->Height, 0, shape->Format, shape->NumChannels, 0};
    struct vram_hooked_allocation allocation = describe_array(&flat, 0);
    ALLOCATE(&allocation, FORWARD(cuArrayCreate)(out, shape), VRAM_KEY_ARRAY, *out);
}

CUresult vram_on_create_3d_array(const struct vram_hooked_call *call, CUarray *out,
                                 const CUDA_ARRAY3D_DESCRIPTOR *shape)
{
    struct vram_hooked_allocation allocation = describe_array(shape, 0);
    ALLOCATE(&allocation, FORWARD(cuArray3DCreate)(out, shape), VRAM_KEY_ARRAY, *out);
}

CUresult vram_on_create_mipmaps(const struct vram_hooked_call *call, CUmipmappedArray *out,
                                const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels)
{
    struct vram_hooked_allocation allocation = describe_array(shape, levels ? levels : 1);
    ALLOCATE(&allocation, FORWARD(cuMipmappedArrayCreate)(out, shape, levels), VRAM_KEY_ARRAY, *out);
}

CUresult vram_on_destroy_array(const struct vram_hooked_call *call, CUarray array)
{
    FREE(FORWARD(cuArrayDestroy)(array), VRAM_KEY_ARRAY, array, VRAM_LOG_NO_STREAM);
}

CUresult vram_on_destroy_mipmaps(const struct vram_hooked_call *call, CUmipmappedArray array)
{
    FREE(FORWARD(cuMipmappedArrayDestroy)(array), VRAM_KEY_ARRAY, array, VRAM_LOG_NO_STREAM);
}
