/* Runs a program in the foreground, with the tool's own input, output and environment. */
#pragma once

#include <stdbool.h>

/* Waits for it, and forwards the signals that are sent to the tool. If it cannot start, prints the cause and returns
 * false. */
bool launch_and_wait(char *const *arguments, int *wait_status);
