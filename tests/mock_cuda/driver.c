/* The driver's start, its errors and the look-up of its calls. */
#include "driver.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

CUresult cuInit(unsigned Flags)
{
    RUN_DRIVER(cuInit, Flags ? cudaErrorInvalidValue : cudaSuccess);
}

CUresult cuDriverGetVersion(int *driverVersion)
{
    AS_DRIVER_WITHOUT_CONTEXT(cudaDriverGetVersion(driverVersion));
}

CUresult cuGetErrorName(CUresult error, const char **pStr)
{
    *pStr = error == CUDA_SUCCESS                 ? "CUDA_SUCCESS"
            : error == CUDA_ERROR_OUT_OF_MEMORY   ? "CUDA_ERROR_OUT_OF_MEMORY"
            : error == CUDA_ERROR_INVALID_VALUE   ? "CUDA_ERROR_INVALID_VALUE"
            : error == CUDA_ERROR_INVALID_CONTEXT ? "CUDA_ERROR_INVALID_CONTEXT"
                                                  : "CUDA_ERROR_UNKNOWN";
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **pStr)
{
    *pStr = cudaGetErrorString((cudaError_t)error);
    return CUDA_SUCCESS;
}

/* ---- Look-up */

enum { NEWEST_FORM = 4 };

/* The forms that came after CUDA 11.2, or whose older ones are defined here too. Any other serves every version. */
static const struct {
    const char *form;
    int since;
} late_forms[] = {
    {"cuGetProcAddress_v2", 12000},       {"cuCtxCreate_v4", 12050}, {"cuCtxGetDevice_v2", 13000},
    {"cuCtxSynchronize_v2", 13000},       {"cuMemAdvise_v2", 12020}, {"cuMemAlloc_v2", 3020},
    {"cuStreamGetCaptureInfo_v3", 12030},
};

/* Not dlsym, which a library under test may interpose. */
static void *find_own_symbol(const char *form, const char *suffix)
{
    char name[128];
    Dl_info info;
    snprintf(name, sizeof name, "%s%s", form, suffix);
    void *library = dladdr(late_forms, &info) ? dlopen(info.dli_fname, RTLD_NOW | RTLD_NOLOAD) : NULL;
    return library ? dlvsym(library, name, SYMBOL_VERSION) : NULL;
}

static bool exists_at(const char *form, int version)
{
    for (size_t i = 0; i < sizeof late_forms / sizeof *late_forms; i++)
        if (strcmp(late_forms[i].form, form) == 0)
            return version >= late_forms[i].since;
    return true;
}

static void *find_call(const char *symbol, int version, bool per_thread_stream)
{
    void *found = NULL;
    for (int number = NEWEST_FORM; number > 0 && !found && strncmp(symbol, "cuda", strlen("cuda")) != 0; number--) {
        char form[112];
        snprintf(form, sizeof form, number > 1 ? "%s_v%d" : "%s", symbol, number);
        if (!exists_at(form, version))
            continue;
        if (per_thread_stream && !(found = find_own_symbol(form, "_ptsz")))
            found = find_own_symbol(form, "_ptds");
        if (!found)
            found = find_own_symbol(form, "");
    }
    return found;
}

CUresult cuGetProcAddress(const char *symbol, void **pfn, int cudaVersion, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *symbolStatus)
{
    if (!symbol || !pfn)
        return CUDA_ERROR_INVALID_VALUE;
    *pfn = find_call(symbol, cudaVersion, flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
    if (symbolStatus)
        *symbolStatus = *pfn ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

static CUresult find_as_of_11030(const char *symbol, void **out, int version, cuuint64_t flags)
{
    CUresult error = cuGetProcAddress(symbol, out, version, flags, NULL);
    return error || *out ? error : CUDA_ERROR_NOT_FOUND;
}

#undef cuGetProcAddress
DRIVER_FORM(cuGetProcAddress, (const char *symbol, void **out, int version, cuuint64_t flags),
            find_as_of_11030(symbol, out, version, flags))

static cudaError_t check_version(unsigned version)
{
    RUN(cudaGetDriverEntryPointByVersion,
        version > (unsigned)machine.driver_version ? cudaErrorInvalidValue : cudaSuccess);
}

#if CUDART_VERSION < 12050
static
#endif
    cudaError_t
    cudaGetDriverEntryPointByVersion(const char *symbol, void **funcPtr, unsigned cudaVersion, unsigned long long flags,
                                     enum cudaDriverEntryPointQueryResult *driverStatus)
{
    cudaError_t error = check_version(cudaVersion);
    if (error)
        return error;
    *funcPtr = find_call(symbol, (int)cudaVersion, flags & cudaEnablePerThreadDefaultStream);
    if (driverStatus)
        *driverStatus = *funcPtr ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
    return cudaSuccess;
}

#if CUDART_VERSION < 13000
cudaError_t cudaGetDriverEntryPoint(const char *symbol, void **funcPtr, unsigned long long flags,
                                    enum cudaDriverEntryPointQueryResult *driverStatus)
{
    return cudaGetDriverEntryPointByVersion(symbol, funcPtr, CUDART_VERSION, flags, driverStatus);
}
#endif
