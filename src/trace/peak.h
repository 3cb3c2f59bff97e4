/* Each device's peak in the run so far, its owners, and the highest samples of untracked memory, for the head of each
 * part of a rotating log. */
#pragma once

#include "trace/batch.h"
#include "trace/event.h"

struct vram_peaks;
struct vram_device_usage;
struct vram_owner_usage;

struct vram_peaks *vram_peaks_create(size_t part_limit_bytes); /* NULL if the host is out of memory */
void vram_peaks_forget_live(struct vram_peaks *peaks);         /* the peaks stay */
void vram_peaks_destroy(struct vram_peaks *peaks);             /* takes NULL */

/* Records all of an event but its block. Returns its device; NULL for a mark, or if the host is out of memory. */
struct vram_device_usage *vram_peaks_record(struct vram_peaks *peaks, const struct vram_event *event, uint64_t time_us);
const struct vram_counters *vram_peaks_get_counters(const struct vram_device_usage *device); /* the latest */

/* The owner is NULL if the host is out of memory. The block then counts only in the total. */
struct vram_owner_usage *vram_peaks_add_block(struct vram_device_usage *device, const struct vram_allocation *block,
                                              uint64_t time_us);
void vram_peaks_remove_block(struct vram_device_usage *device, struct vram_owner_usage *owner, size_t bytes);

/* The owners take at most `owners_bytes`. */
void vram_peaks_list(struct vram_peaks *peaks, struct vram_batch *batch, size_t owners_bytes);
