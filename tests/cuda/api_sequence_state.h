/* What the files that implement api_sequence.h share. */
#pragma once

#include "api_sequence.h"
#include "fixture.h"

enum { MAX_BLOCKS = 64 };

static char *blocks[MAX_BLOCKS];
static size_t block_count;
static int failures;

/* Checks what every call promises, whether or not it fails. */
static bool check_result(vram_status status)
{
    require(status == VRAM_OK || strlen(vram_last_error()) > 10);
    require(mock_get_context_depth() == 1);
    check_pools();
    failures += status != VRAM_OK;
    return status == VRAM_OK;
}
