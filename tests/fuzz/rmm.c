/* RMM's CSV. */
#include "reader.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return fuzz_reader("Thread,Time,Action,Pointer,Size,Stream\n", data, size);
}
