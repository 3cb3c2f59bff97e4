#include "run/python.h"

#include "cli/format.h"
#include "cli/terminal.h"
#include "run/preload.h"

#include <fcntl.h>
#include <regex.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SCRIPT_PREFIX_BYTES = 16384 };

/* A word whose last path component is an interpreter, a Python file or a common launcher. */
static bool mentions_python(const char *text)
{
    regex_t pattern;
    if (regcomp(&pattern,
                "((^|[/[:space:]\"';&|(])(python[0-9.]*t?|torchrun|accelerate|deepspeed)|\\.py)($|[[:space:]\"';&|)])",
                REG_EXTENDED | REG_NOSUB) != 0)
        return false;
    bool is_match = regexec(&pattern, text, 0, NULL, 0) == 0;
    regfree(&pattern);
    return is_match;
}

/* An argument may name a pipe or a device, which must not be read. */
static bool is_python_script(const char *path)
{
    static char text[SCRIPT_PREFIX_BYTES];
    struct stat status;
    int descriptor = stat(path, &status) == 0 && S_ISREG(status.st_mode) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (descriptor < 0)
        return false;
    ssize_t length = read(descriptor, text, sizeof text - 1);
    close(descriptor);
    text[length > 0 ? length : 0] = '\0';
    const char *extension = strrchr(path, '.');
    return (strncmp(text, "#!", 2) == 0 || (extension && strcmp(extension, ".sh") == 0)) && mentions_python(text);
}

static bool is_python_script_on_path(const char *name)
{
    const char *directories = strchr(name, '/') ? NULL : getenv("PATH");
    while (directories && *directories) {
        int length = (int)strcspn(directories, ":");
        const char *path = format_string("%.*s/%s", length, directories, name);
        if (access(path, X_OK) == 0)
            return is_python_script(path);
        directories += length + (directories[length] == ':');
    }
    return false;
}

bool is_python_command(char *const *words)
{
    while (*words && !mentions_python(*words) && !is_python_script(*words) && !is_python_script_on_path(*words))
        words++;
    return *words;
}

void add_python_startup_path(void)
{
    const char *directory = find_beside_tool("startup", "vram/startup");
    if (directory && !strchr(directory, ':'))
        setenv("PYTHONPATH", join_strings(directory, ":", get_environment_variable("PYTHONPATH")), true);
}
