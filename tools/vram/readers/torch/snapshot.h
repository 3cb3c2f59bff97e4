/* PyTorch's memory snapshots: the state at the end, and a history that leads up to it. */
#pragma once

#include "readers/torch/pickle.h"

/* Several in one file, as from cat, are a process each. */
void read_snapshots(struct source *source);
