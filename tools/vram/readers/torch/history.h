/* What each entry in the history of a PyTorch snapshot does. */
#pragma once

#include "readers/torch/address_set.h"
#include "readers/torch/pickle.h"
#include "readers/torch/segments.h"

enum action { IGNORED, ALLOCATED, FREE_REQUESTED, FREED, RESERVED, RELEASED, OUT_OF_MEMORY };

/* One for each entry, and none is FREE_REQUESTED; the caller frees them. `awaiting_free` has the blocks whose free has
 * not completed at the end, and is used up. */
enum action *classify_actions(const struct value *history, struct address_set *awaiting_free);

struct range get_entry_range(const struct value *entry);
bool is_valid_range(struct range range);

/* Why a request failed, where `cached_bytes` were reserved and unused, `private_bytes` of them in private pools.
 */
const char *get_oom_cause(uint64_t bytes, uint64_t device_free_bytes, uint64_t cached_bytes, uint64_t private_bytes);
