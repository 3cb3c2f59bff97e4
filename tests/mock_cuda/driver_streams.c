/* The driver's calls on streams and events, and the copies and fills that go in them. */
#include "driver.h"

/* ---- Streams and events */

CUresult cuStreamCreate(CUstream *phStream, unsigned Flags)
{
    AS_DRIVER(cudaStreamCreateWithFlags(phStream, Flags));
}

CUresult cuStreamCreateWithPriority(CUstream *phStream, unsigned flags, int priority)
{
    (void)priority;
    return cuStreamCreate(phStream, flags);
}

CUresult cuStreamDestroy(CUstream hStream)
{
    AS_DRIVER_WITHOUT_CONTEXT(cudaStreamDestroy(hStream));
}

CUresult cuStreamQuery(CUstream hStream)
{
    AS_DRIVER(cudaStreamQuery(hStream));
}

CUresult cuStreamSynchronize(CUstream hStream)
{
    AS_DRIVER(cudaStreamSynchronize(hStream));
}

CUresult cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned Flags)
{
    AS_DRIVER(cudaStreamWaitEvent(hStream, hEvent, Flags));
}

CUresult cuStreamIsCapturing(CUstream hStream, CUstreamCaptureStatus *captureStatus)
{
    AT_ZERO_COST(cudaStreamIsCapturing, *captureStatus = CU_STREAM_CAPTURE_STATUS_NONE);
    AS_DRIVER(cudaStreamIsCapturing(hStream, (enum cudaStreamCaptureStatus *)captureStatus));
}

CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode)
{
    AS_DRIVER(cudaStreamBeginCapture(hStream, (enum cudaStreamCaptureMode)mode));
}

CUresult cuStreamEndCapture(CUstream hStream, CUgraph *phGraph)
{
    AS_DRIVER(cudaStreamEndCapture(hStream, phGraph));
}

CUresult cuStreamGetId(CUstream hStream, unsigned long long *streamId)
{
    AT_ZERO_COST(cudaStreamGetId, *streamId = get_zero_cost_stream_id(hStream));
    AS_DRIVER(cudaStreamGetId(hStream, streamId));
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    AS_DRIVER_WITHOUT_CONTEXT(cudaThreadExchangeStreamCaptureMode((enum cudaStreamCaptureMode *)mode));
}

CUresult cuStreamGetCtx(CUstream hStream, CUcontext *pctx)
{
    struct stream *stream;
    lock();
    cudaError_t error = find_stream(hStream, get_current_ordinal(), &stream);
    if (!error)
        *pctx = stream->context ? stream->context : get_context(stream->ordinal);
    unlock();
    return (CUresult)error;
}

CUresult cuEventCreate(CUevent *phEvent, unsigned Flags)
{
    AS_DRIVER(cudaEventCreateWithFlags(phEvent, Flags));
}

CUresult cuEventDestroy(CUevent hEvent)
{
    AS_DRIVER_WITHOUT_CONTEXT(cudaEventDestroy(hEvent));
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream)
{
    AT_ZERO_COST(cudaEventRecord, );
    AS_DRIVER(cudaEventRecord(hEvent, hStream));
}

CUresult cuEventQuery(CUevent hEvent)
{
    AS_DRIVER_WITHOUT_CONTEXT(cudaEventQuery(hEvent));
}

CUresult cuEventSynchronize(CUevent hEvent)
{
    AS_DRIVER_WITHOUT_CONTEXT(cudaEventSynchronize(hEvent));
}

/* ---- Copies and fills */

CUresult cuMemcpy(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount)
{
    AS_DRIVER(cudaMemcpy((void *)dst, (void *)src, ByteCount, cudaMemcpyDefault));
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount, CUstream hStream)
{
    AS_DRIVER(cudaMemcpyAsync((void *)dst, (void *)src, ByteCount, cudaMemcpyDefault, hStream));
}

CUresult cuMemcpyHtoD(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount)
{
    AS_DRIVER(cudaMemcpy((void *)dstDevice, srcHost, ByteCount, cudaMemcpyHostToDevice));
}

CUresult cuMemcpyDtoH(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount)
{
    AS_DRIVER(cudaMemcpy(dstHost, (void *)srcDevice, ByteCount, cudaMemcpyDeviceToHost));
}

CUresult cuMemcpyDtoD(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount)
{
    return cuMemcpy(dstDevice, srcDevice, ByteCount);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount, CUstream hStream)
{
    AS_DRIVER(cudaMemcpyAsync((void *)dstDevice, srcHost, ByteCount, cudaMemcpyHostToDevice, hStream));
}

CUresult cuMemcpyDtoHAsync(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount, CUstream hStream)
{
    AS_DRIVER(cudaMemcpyAsync(dstHost, (void *)srcDevice, ByteCount, cudaMemcpyDeviceToHost, hStream));
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount, CUstream hStream)
{
    return cuMemcpyAsync(dstDevice, srcDevice, ByteCount, hStream);
}

CUresult cuMemsetD8(CUdeviceptr dstDevice, unsigned char uc, size_t N)
{
    AS_DRIVER(cudaMemset((void *)dstDevice, uc, N));
}

CUresult cuMemsetD8Async(CUdeviceptr dstDevice, unsigned char uc, size_t N, CUstream hStream)
{
    AS_DRIVER(cudaMemsetAsync((void *)dstDevice, uc, N, hStream));
}

DRIVER_FORM(cuStreamSynchronize_ptsz, (CUstream stream), cuStreamSynchronize(per_thread(stream)))
DRIVER_FORM(cuEventRecord_ptsz, (CUevent event, CUstream stream), cuEventRecord(event, per_thread(stream)))
