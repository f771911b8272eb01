/* The functions that the loader calls. */

#include "redirect.h"

#define EXPORTED __attribute__((visibility("default")))

/* The version of the audit interface from which on an auditor does not slow down calls. */
#define VERSION_WITHOUT_PROFILING 2

static char **arguments, **environment;
/* Whether the loader has loaded the program's own libraries, so that any further one comes from dlopen. */
static bool is_running;
static bool would_profile;

/* glibc passes these to constructors. */
__attribute__((constructor)) static void remember(int count, char **argv, char **envp) {
    (void)count;
    arguments = argv;
    environment = envp;
}

EXPORTED unsigned la_version(unsigned version) {
    const char *auditors = variable(environment, "LD_AUDIT=");
    /* Another auditor may want to see each call. */
    would_profile = version < VERSION_WITHOUT_PROFILING && !find(auditors, ":");
    /* The versions differ in nothing that is used here. 0 makes the loader drop this auditor. */
    return locate_install(auditors) ? version : 0;
}

/* Gets the name that was asked for, and then each path that the loader tries. Returns what to use in its place. */
EXPORTED char *la_objsearch(const char *name, uintptr_t *cookie, unsigned origin) {
    (void)cookie;
    bool is_path = file_name(name) != name;
    /* A file such as libmpi.so tells its ABI only by its soname. */
    const char *ours = is_path ? library_like(name) : NULL;
    if (!ours && origin == LA_SER_ORIG) {
        /* A program that tries paths with dlopen, as mpi4py does, wants to learn which ABI its other libraries use. */
        bool is_failing_probe = is_running && is_path && !find(name, "$") && !exists(name);
        if (!is_failing_probe) ours = library_named(file_name(name));
    }
    return (char *)(ours ? ours : name);
}

/* Gets each object once it is mapped, and before it is relocated. */
EXPORTED unsigned la_objopen(struct link_map *object, Lmid_t namespace, uintptr_t *cookie) {
    (void)namespace, (void)cookie;
    if (!is_running) reserve_static_tls(object, arguments, environment);
    check_mixture(object->l_name);
    if (would_profile) avoid_profiling(object);
    /* No symbol's binding is of interest. */
    return 0;
}

EXPORTED void la_activity(uintptr_t *cookie, unsigned activity) {
    (void)cookie;
    is_running |= activity == LA_ACT_CONSISTENT;
}
