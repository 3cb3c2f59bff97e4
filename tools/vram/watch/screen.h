/* The whole terminal, as top uses it. It is restored however the program ends, and while it is suspended. */
#pragma once

#include <stddef.h>

enum key { NO_KEY, KEY_QUIT, KEY_UP, KEY_DOWN, KEY_PAGE_UP, KEY_PAGE_DOWN, KEY_AUTOMATIC, KEY_REDRAW };

void screen_enter(void);
void screen_restore(void);

/* Shows what `draw` prints on standard output, as far as it fits, with the footer on the last row. */
void screen_show(void (*draw)(void *context, size_t rows), void *context, const char *footer);

/* Sleeps until a key is pressed or the time is up. A new size, or the return from a suspension, is KEY_REDRAW. */
enum key screen_wait(int milliseconds);
