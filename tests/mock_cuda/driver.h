/* For the files that define the driver's calls. Define one as cuda.h declares it, and every kind of look-up finds it.
 * The driver's error codes, streams and events are the runtime's. A device is its ordinal. */
#pragma once

#include "model.h"

#include <cuda.h>

#pragma GCC visibility push(hidden)

/* Whether the thread has a current context, and it is alive. */
CUresult check_context(void);

#pragma GCC visibility pop

/* The body of a driver call that is a call of the runtime's, under whose name it is counted and made to fail. */
#define AS_DRIVER_WITHOUT_CONTEXT(call) \
    do { \
        cudaError_t last_error = get_thread()->last_error, result = (cudaError_t)(call); \
        get_thread()->last_error = last_error; \
        return (CUresult)result; \
    } while (0)

/* The same, for the many calls that need a context: the driver does not start one, as the runtime would. */
#define AS_DRIVER(call) \
    do { \
        CUresult problem = check_context(); \
        if (problem) \
            return problem; \
        AS_DRIVER_WITHOUT_CONTEXT(call); \
    } while (0)

/* The body of a driver call that has an entry of its own in CALLS. */
#define RUN_DRIVER(name, work) \
    do { \
        cudaError_t entry_error; \
        bool allowed = enter(CALL_##name, &entry_error); \
        return (CUresult)leave(CALL_##name, entry_error, allowed ? (cudaError_t)(work) : cudaSuccess); \
    } while (0)

/* Defines a form that cuda.h does not declare: an older one, or that for per-thread default streams. */
#define DRIVER_FORM(name, parameters, call) \
    CUresult name parameters; \
    CUresult name parameters \
    { \
        return call; \
    }
