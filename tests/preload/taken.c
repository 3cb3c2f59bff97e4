/* taken MODULE [CUBLAS]: starts the real runtime or cuBLAS, which fail on the mock driver once they have looked up
 * its calls. Then it counts, in that module's data, the addresses of the hook for cuMemAlloc and of the call itself. */
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

struct search {
    const char *module; /* a part of its name; empty for the program */
    void *expected;
    int count;
};

static int count_in_module(struct dl_phdr_info *module, size_t size, void *context)
{
    struct search *search = context;
    (void)size;
    if (*search->module ? !strstr(module->dlpi_name, search->module) : *module->dlpi_name)
        return 0;
    for (const ElfW(Phdr) *part = module->dlpi_phdr; part < module->dlpi_phdr + module->dlpi_phnum; part++) {
        void **words = (void **)((module->dlpi_addr + part->p_vaddr) & -sizeof(void *));
        for (size_t i = 0; part->p_type == PT_LOAD && part->p_flags & PF_W && i < part->p_memsz / sizeof *words; i++)
            search->count += words[i] == search->expected;
    }
    return 1;
}

static int count(const char *module, void *expected)
{
    struct search search = {module, expected, 0};
    dl_iterate_phdr(count_in_module, &search);
    return search.count;
}

int main(int argc, char **argv)
{
    void *handle;
    if (argc > 2)
        ((int (*)(void **))dlsym(dlopen(argv[2], RTLD_NOW), "cublasCreate_v2"))(&handle);
    else
        cudaMalloc(&handle, 1);
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *own = dlvsym(driver, "cuMemAlloc_v2", MOCK_VERSION);
    void *hook = dlsym(driver, "cuMemAlloc_v2");
    printf("hook %d, own %d\n", hook != own && count(argv[1], hook), count(argv[1], own) > 0);
    return 0;
}
