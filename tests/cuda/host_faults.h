/* Host allocations that fail on demand, through the linker's --wrap. For one thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The nth allocation from now fails, and with `repeats` all later ones. */
void fail_host_allocation(uint64_t nth, bool repeats);
/* Returns the number that were failed. */
uint64_t stop_failing_host_allocations(void);
/* Made since the first fail_host_allocation, and not yet freed. */
size_t live_host_allocations(void);
