/* Keeps the stream tracker up to date. */
#pragma once

/* After a runtime's cuInit: activates the tracker if no context exists yet. */
void vram_start_tracking_streams(void);
/* Deactivates it permanently, before a call that breaks one of its conditions. */
void vram_stop_tracking_streams(void);
