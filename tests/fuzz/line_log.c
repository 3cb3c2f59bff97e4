/* Our log and CNTK's, and all that comes before a format is known: gzip, UTF-16, labels and timestamps. */
#include "reader.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return fuzz_reader("", data, size);
}
