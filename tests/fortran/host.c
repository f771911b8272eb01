/* Opens builds of extension.F90 as an interpreter opens its extensions, and has each use its sentinels.
 *
 * The arguments are steps, each with a path: `local`, `global` and `deep` open a library in that way, `close` opens it
 * and closes it again, and `preload` opens one that is no extension. The first extension starts MPI. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *needed(void *result) {
    if (result) return result;
    fprintf(stderr, "%s\n", dlerror());
    exit(1);
}

static void call(void *library, const char *name) { ((void (*)(void))needed(dlsym(library, name)))(); }

int main(int argc, char **argv) {
    void *extensions[argc];
    int count = 0;
    for (int i = 1; i + 1 < argc; i += 2) {
        const char *step = argv[i];
        int scope = strcmp(step, "global") == 0 ? RTLD_GLOBAL : strcmp(step, "deep") == 0 ? RTLD_DEEPBIND : RTLD_LOCAL;
        void *library = needed(dlopen(argv[i + 1], RTLD_NOW | scope));
        if (strcmp(step, "preload") == 0) continue;
        if (count == 0) call(library, "start");
        call(library, "use_sentinels");
        if (strcmp(step, "close") == 0) dlclose(library);
        else extensions[count++] = library;
    }
    for (int i = 0; i < count; i++) call(extensions[i], "use_sentinels");
    if (count == 0) return 1;
    call(extensions[0], "finish");
    printf("%d extensions\n", count);
    return 0;
}
