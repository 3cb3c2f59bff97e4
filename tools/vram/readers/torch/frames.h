/* The stack and the site of an entry or a block in a PyTorch snapshot. */
#pragma once

#include "readers/torch/pickle.h"

void resolve_torch_site(struct event *event, const struct value *owner);
