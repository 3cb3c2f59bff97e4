/* For the mock's own tests, which expect its violations and go on. */
#pragma once

#include "mock.h"
#include "support/streams.h"
#include "support/support.h"

#include <stdio.h>

static char violation_message[400];

static void record_violation(const char *message)
{
    snprintf(violation_message, sizeof violation_message, "%s", message);
}

__attribute__((constructor)) static void catch_violations(void)
{
    mock_on_violation(record_violation);
}

#define assert_violation(statement, part) \
    do { \
        ck_assert_str_eq(violation_message, ""); \
        statement; \
        assert_contains(violation_message, part); \
        *violation_message = '\0'; \
    } while (0)
