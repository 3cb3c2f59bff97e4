/* This process, as its launcher and the kernel know it. */
#pragma once

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

/* Processes with the same text in this variable are one launch. `vram run` sets it. */
#define VRAM_LAUNCH_VARIABLE "VRAM_LAUNCH"

struct vram_identity {
    long pid;
    long rank; /* -1 if unknown; likewise the next three */
    long ranks;
    long job;
    long pid_start;     /* in ticks since boot */
    const char *launch; /* the launcher's name for it; may be NULL */
    char host[HOST_NAME_MAX + 1];
};

struct vram_identity vram_identify(void);

/* The same for all the processes that one command started: the hash of VRAM_LAUNCH, or else it identifies the outermost
 * ancestor in this process group that was started with the same VRAM_TRACE_FILE. A forked child inherits it. */
uint64_t vram_get_launch_id(void);
/* Adopts `id` if an ancestor began that launch, as one does that chooses the log's path after it has started. */
void vram_join_ancestor_launch(uint64_t id);

uint64_t vram_hash_text(const char *text, size_t length);
