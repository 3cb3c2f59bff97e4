/* Throws PyTorch's C++ exceptions from C, by the Itanium C++ ABI. Each function is looked up in the PyTorch that is
 * running, under a name that spells out its arguments, so no version is built in and a changed one is not found. */
#include "frameworks/torch/exceptions.h"

#include "base/error.h"

#include <dlfcn.h>
#include <stdio.h>

#define STD_STRING "NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE"
#define ERROR_CONSTRUCTOR "_ZN3c105ErrorC1ENS_14SourceLocationE"

/* libstdc++ has two implementations of std::string. PyTorch's wheels up to 2.6 use the second. */
static const struct string_abi {
    const char *string_constructor;
    const char *string_destructor;
    const char *error_constructor;
} string_abis[] = {
    {"_Z" STD_STRING "C1EPKcRKS3_", "_Z" STD_STRING "D1Ev", ERROR_CONSTRUCTOR STD_STRING "E"},
    {"_ZNSsC1EPKcRKSaIcE", "_ZNSsD1Ev", ERROR_CONSTRUCTOR "Ss"},
};

/* Far more than the objects need: their sizes are not exported. */
enum { STRING_WORDS = 16, EXCEPTION_BYTES = 2048 };

struct source_location {
    const char *function;
    const char *file;
    uint32_t line;
};

typedef void destructor(void *object);

/* std::exception's first virtual function is its destructor. */
static void destroy_exception(void *exception)
{
    destructor **virtual_functions = *(destructor ***)exception;
    virtual_functions[0](exception);
}

/* throw c10::OutOfMemoryError(here, text), which differs from a c10::Error only in its type. */
static void throw_out_of_memory(void *torch, const struct string_abi *abi, const char *text)
{
    void (*construct_string)(void *, const char *, void *) = dlsym(torch, abi->string_constructor);
    destructor *destroy_string = dlsym(torch, abi->string_destructor);
    void (*construct_error)(void *, struct source_location, void *) = dlsym(torch, abi->error_constructor);
    void *type = dlsym(torch, "_ZTIN3c1016OutOfMemoryErrorE");
    void *(*allocate_exception)(size_t) = dlsym(torch, "__cxa_allocate_exception");
    void (*throw_exception)(void *, void *, destructor *) = dlsym(torch, "__cxa_throw");
    if (!construct_string || !destroy_string || !construct_error || !type || !allocate_exception || !throw_exception)
        return;

    void *string[STRING_WORDS];
    char empty_allocator = 0;
    void *exception = allocate_exception(EXCEPTION_BYTES);
    construct_string(string, text, &empty_allocator);
    construct_error(exception, (struct source_location){__func__, __FILE__, __LINE__}, string);
    destroy_string(string);
    throw_exception(exception, type, destroy_exception);
}

/* TORCH_CHECK(false, text) */
static void throw_runtime_error(void *torch, const char *text)
{
    void (*check_failed)(const char *, const char *, uint32_t, const char *) =
        dlsym(torch, "_ZN3c106detail14torchCheckFailEPKcS2_jS2_");
    if (check_failed)
        check_failed(__func__, __FILE__, __LINE__, text);
}

void vram_torch_throw(vram_status status)
{
    /* Batch-size finders look for the words that PyTorch's own message starts with. */
    bool out_of_memory = status == VRAM_ERR_OUT_OF_MEMORY;
    char text[VRAM_ERROR_MAX + 32];
    snprintf(text, sizeof text, "%slibvram: %s", out_of_memory ? "CUDA out of memory. " : "", vram_last_error());

    void *torch = dlopen("libc10_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
    if (!torch)
        return;
    for (size_t i = 0; out_of_memory && i < sizeof string_abis / sizeof *string_abis; i++)
        throw_out_of_memory(torch, &string_abis[i], text);
    throw_runtime_error(torch, text);
}
