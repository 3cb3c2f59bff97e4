/* A failed request in three printable messages. */
#pragma once

#include "analysis/analysis.h"

struct explanation {
    const char *request; /* what was asked for, where and when */
    const char *cause;
    const char *suggestion;
};

struct explanation explain_failure(const struct device_analysis *device, const struct failed_request *failed);
