#include "run/preload.h"

#include "cli/format.h"
#include "cli/terminal.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LIBRARY "libvram_preload.so"
#define SEPARATORS ": " /* of LD_PRELOAD's entries. The loader has no way to quote them */

const char *find_beside_tool(const char *built_path, const char *installed_path)
{
    char tool[PATH_MAX], found[PATH_MAX];
    if (!realpath("/proc/self/exe", tool))
        return NULL;
    *strrchr(tool, '/') = '\0';
    const char *base = *INSTALLED_PRELOAD_DIRECTORY == '/' ? "" : tool;
    bool exists = realpath(format_string("%s/%s", tool, built_path), found) ||
                  realpath(format_string("%s/" INSTALLED_PRELOAD_DIRECTORY "/%s", base, installed_path), found);
    return exists ? format_string("%s", found) : NULL;
}

static const char *find_library(void)
{
    return find_beside_tool(BUILT_PRELOAD_DIRECTORY "/" LIBRARY, LIBRARY);
}

bool has_preload_library(void)
{
    return find_library();
}

/* The loader can still find it by name, as only a colon ends an entry of its search path. */
static const char *get_preload_entry(const char *library)
{
    if (!strpbrk(library, SEPARATORS))
        return library;
    const char *directory = format_string("%.*s", (int)(strrchr(library, '/') - library), library);
    if (strpbrk(directory, ":;"))
        return NULL;
    setenv("LD_LIBRARY_PATH", join_strings(directory, ":", get_environment_variable("LD_LIBRARY_PATH")), true);
    return LIBRARY;
}

bool preload_library(void)
{
    const char *user_entries = get_environment_variable("LD_PRELOAD");
    if (user_entries && strstr(user_entries, LIBRARY))
        return true;
    const char *library = find_library();
    const char *entry = library ? get_preload_entry(library) : NULL;
    if (!library)
        print_error("--preload needs " LIBRARY
                    ", which was not built or installed with this vram. It needs a build with "
                    "CUDA. To use another copy, name it in LD_PRELOAD.");
    else if (!entry)
        print_error("cannot preload %s: the loader takes no path with a colon or a semicolon. Install it elsewhere.",
                    escape_text(library));
    else /* last, since a sanitizer's runtime must be first, and another hook should forward its calls to ours */
        setenv("LD_PRELOAD", join_strings(user_entries, ":", entry), true);
    return entry != NULL;
}

void register_as_tool(void)
{
    const char *library = find_library();
    if (library && !get_environment_variable("NVTX_INJECTION64_PATH"))
        setenv("NVTX_INJECTION64_PATH", library, true);
    /* The variable's older name makes Kokkos print a warning, and conflicts with a tool that is given as a flag. */
    if (library && !get_environment_variable("KOKKOS_TOOLS_LIBS") &&
        !get_environment_variable("KOKKOS_PROFILE_LIBRARY"))
        setenv("KOKKOS_TOOLS_LIBS", library, true);
}
