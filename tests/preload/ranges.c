/* Allocates under each form of NVTX range. A block's size is its number. */
#include <cuda_runtime_api.h>
#include <nvtx3/nvToolsExt.h>
#if CUDART_VERSION >= 13000 && __has_include(<nvtx3/nvToolsExtPayload.h>) /* not from a second, newer toolkit */
#include <nvtx3/nvToolsExtPayload.h>
#endif
#include <pthread.h>
#include <stdio.h>

static void *allocate(void *bytes)
{
    cudaMalloc(&(void *){NULL}, (size_t)bytes);
    return NULL;
}

int main(void)
{
    nvtxDomainHandle_t domain = nvtxDomainCreateA("library");
    nvtxEventAttributes_t registered = {.version = NVTX_VERSION,
                                        .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                        .messageType = NVTX_MESSAGE_TYPE_REGISTERED,
                                        .message.registered = nvtxDomainRegisterStringA(domain, "conv2d, seq = 17")};
    pthread_t thread;
    printf("%d ", nvtxRangePop());
    printf("%d\n", nvtxRangePushW(L"\u00e9tape \u20ac\U0001F600; 1/10"));
    allocate((void *)1);
    nvtxDomainRangePushEx(domain, &registered);
    allocate((void *)2);
    pthread_create(&thread, NULL, allocate, (void *)3);
    pthread_join(thread, NULL);
    nvtxRangePop();
    allocate((void *)4);
    nvtxDomainRangePop(domain);
    nvtxRangeEnd(nvtxRangeStartA("started"));
    nvtxMarkA("moment");
    allocate((void *)5);
    for (int i = 0; i < 200; i++)
        nvtxRangePushA(i ? NULL : "outermost");
    for (int i = 1; i < 200; i++)
        nvtxRangePop();
    allocate((void *)6);
#ifdef NVTX3EXT_CBID_nvtxRangePopPayload
    nvtxRangePushA("assemble");
    nvtxRangePushPayload(NULL, NULL, 0);
    nvtxRangePop();
    nvtxRangePopPayload(NULL, NULL, 0);
#else
    nvtxMarkA("assemble");
#endif
    allocate((void *)7);
    return 0;
}
