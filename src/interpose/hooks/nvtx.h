/* NVTX's injection interface. */
#pragma once

#include <stdint.h>

/* InitializeInjectionNvtx2, which every module that uses NVTX calls once for its own function table. */
int vram_initialize_nvtx(const void *(*get_export_table)(uint32_t id));
/* InitializeInjectionNvtxExtension, likewise for each extension. `module_info` is an nvtxExtModuleInfo_t. */
int vram_initialize_nvtx_extension(void *module_info);

/* A range of the default domain, for other tool interfaces. Unless `library` is NULL, the mark has it as its domain. */
void vram_push_range(const char *name, const char *library);
void vram_pop_range(void);
