/* What the lines of a rotating log have left live, from which each new part starts. The pools cannot supply it: they
 * are ahead of the queue, and walking them at each rotation would cost time in proportion to the live set, whereas the
 * sums here last from one part to the next. */
#pragma once

#include "trace/peak.h"

struct vram_live_table;

struct vram_live_table *vram_live_create(struct vram_peaks *peaks); /* NULL if the host is out of memory */
void vram_live_clear(struct vram_live_table *table);
void vram_live_destroy(struct vram_live_table *table); /* takes NULL */

/* Also updates the peaks. */
void vram_live_record(struct vram_live_table *table, const struct vram_event *event, uint64_t time_us);

/* Chooses the most detailed list that fits, for vram_live_list. Returns true if it, or the list before it, has blocks
 * summed by owner: a reader cannot then carry its blocks over from the rotated file. */
bool vram_live_plan_list(struct vram_live_table *table, size_t capacity_bytes, bool with_regions);
void vram_live_list(const struct vram_live_table *table, struct vram_batch *batch);

/* A block that was listed in a sum is listed alone before its free. That takes two lines, of at most this many bytes in
 * all; 0 if it is alone already. */
size_t vram_live_get_separation_bytes(const struct vram_live_table *table, const struct vram_event *free_event);
/* Removes the block from its sum, and formats the two lines at `cursor`. */
char *vram_live_separate(struct vram_live_table *table, char *cursor, const struct vram_event *free_event);
