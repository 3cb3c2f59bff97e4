/* The C library's dlsym, which this library's own hides. */
#pragma once

/* A sanitizer's runtime calls dlsym before its checks and its string functions are initialized. */
#define VRAM_UNSANITIZED __attribute__((no_sanitize("address", "thread", "undefined")))

typedef void *vram_dlsym_function(void *handle, const char *name);

vram_dlsym_function *vram_get_real_dlsym(void);

/* Calls it with this library as the caller, which is where RTLD_NEXT starts. */
void *vram_real_dlsym(void *handle, const char *name);
