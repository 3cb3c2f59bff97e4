/* uthash as the library uses it: running out of host memory is reported, never fatal. After an add, a NULL `hh.tbl`
 * means that it failed. */
#pragma once

#include "base/hash_load.h"

#define HASH_NONFATAL_OOM 1
#include <uthash.h>
