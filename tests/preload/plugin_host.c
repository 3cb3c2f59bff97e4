/* plugin_host PLUGIN...: loads each with local scope, and prints what its run_plugin returns. With no argument, it
 * calls the run_plugin that it was linked with. A deadlock ends in SIGALRM. */
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

int run_plugin(void) __attribute__((weak));

int main(int argc, char **argv)
{
    alarm(60);
    if (argc == 1)
        printf("%d\n", run_plugin());
    for (int i = 1; i < argc; i++)
        printf("%d\n", ((int (*)(void))dlsym(dlopen(argv[i], RTLD_NOW), "run_plugin"))());
    return 0;
}
