/* Seeing through wrappers: who called an owner's site, at the first frame where its stacks differ. */
#pragma once

#include "analysis/owners.h"

/* For each of the owner's blocks, so that one caller still shows when the others hold nothing. */
void callers_record_stack(struct owners *owners, const struct block *block);

/* `stacks` are all of one owner. */
struct callers build_callers(const struct stack_usage *stacks, size_t count);
void callers_clear(struct callers callers);

struct call_chain get_main_chain(struct callers callers); /* the largest, its largest, and so on */
