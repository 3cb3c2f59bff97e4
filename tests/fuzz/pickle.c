/* PyTorch's snapshots. */
#include "reader.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return fuzz_reader("\x80\x04", data, size);
}
