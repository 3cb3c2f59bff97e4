/* The interposed dlsym, which is how cudart, Numba and ctypes find the driver's functions. */
#include "interpose/preload/nvml.h"
#include "interpose/preload/real_dlsym.h"
#include "interpose/preload/symbols.h"
#include "interpose/preload/variables.h"

#include <stddef.h>

/* AddressSanitizer aborts if any library precedes its runtime. This one interposes none of its functions. */
__attribute__((visibility("default"))) const char *__asan_default_options(void);
VRAM_UNSANITIZED const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}

/* A sanitizer's runtime calls dlsym before any constructor runs, and supports no other call by then. */
static bool is_initialized;

__attribute__((constructor(101))) static void initialize(void)
{
    vram_rebind_variables();
    is_initialized = true;
}

/* Returned in two registers. */
struct route {
    void *result;
    vram_dlsym_function *next; /* NULL if `result` is the result */
};

struct route vram_route_dlsym(void *handle, const char *name, const void *caller);

__attribute__((used)) VRAM_UNSANITIZED struct route vram_route_dlsym(void *handle, const char *name, const void *caller)
{
    void *result = NULL;
    bool has_driver_prefix =
        name && name[0] == 'c' && name[1] == 'u' && name[2] >= 'A' && name[2] <= 'Z'; /* not cuserid */
    if (is_initialized || has_driver_prefix) /* a program looks up a plug-in's function before it calls it */
        vram_rebind_variables();
    if (has_driver_prefix && vram_intercept_dlsym(handle, name, caller, &result))
        return (struct route){.result = result};
    if (name && name[0] == 'n' && name[1] == 'v' && vram_intercept_nvml_dlsym(handle, name, &result))
        return (struct route){.result = result};
    return (struct route){.next = vram_get_real_dlsym()};
}

/* The real dlsym takes RTLD_NEXT and RTLD_DEFAULT to mean the object that its return address is in, so it has to be
 * reached by a jump. A compiler would only make one when it optimizes. */
#if defined(__x86_64__)
#define DLSYM_BODY \
    "endbr64\n" \
    "movq (%rsp), %rdx\n" \
    "subq $24, %rsp\n" \
    ".cfi_adjust_cfa_offset 24\n" \
    "movq %rdi, (%rsp)\n" \
    "movq %rsi, 8(%rsp)\n" \
    "call vram_route_dlsym\n" \
    "movq (%rsp), %rdi\n" \
    "movq 8(%rsp), %rsi\n" \
    "addq $24, %rsp\n" \
    ".cfi_adjust_cfa_offset -24\n" \
    "testq %rdx, %rdx\n" \
    "jz 1f\n" \
    "jmp *%rdx\n" \
    "1: ret\n"
#elif defined(__aarch64__)
#define DLSYM_BODY \
    "hint 34\n" /* bti c */ \
    "stp x29, x30, [sp, -32]!\n" \
    ".cfi_adjust_cfa_offset 32\n" \
    ".cfi_rel_offset x30, 8\n" \
    "stp x0, x1, [sp, 16]\n" \
    "mov x2, x30\n" \
    "bl vram_route_dlsym\n" \
    "mov x16, x1\n" \
    "cbz x16, 1f\n" \
    "ldp x0, x1, [sp, 16]\n" \
    "1: ldp x29, x30, [sp], 32\n" \
    ".cfi_adjust_cfa_offset -32\n" \
    ".cfi_restore x30\n" \
    "cbz x16, 2f\n" \
    "br x16\n" \
    "2: ret\n"
#endif

__asm__(".pushsection .text\n"
        ".p2align 4\n"
        ".globl dlsym\n"
        ".type dlsym, %function\n"
        "dlsym:\n"
        ".cfi_startproc\n" DLSYM_BODY ".cfi_endproc\n"
        ".size dlsym, . - dlsym\n"
        ".popsection\n");
