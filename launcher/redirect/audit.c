/* The functions that the loader calls. */

#include "redirect.h"

#define EXPORTED __attribute__((visibility("default")))

/* Of the audit interface. Distributions that took the fixes of that release into an older one raised it too. */
#define VERSION_OF_GLIBC_2_35 2

static char **arguments, **environment;
/* Whether the loader has loaded the program's own libraries, so that any further one comes from dlopen. */
static bool is_running;
static bool is_old_glibc, would_profile;

/* glibc passes these to constructors. */
__attribute__((constructor)) static void remember(int count, char **argv, char **envp) {
    (void)count;
    arguments = argv;
    environment = envp;
}

EXPORTED unsigned la_version(unsigned version) {
    const char *auditors = variable(environment, "LD_AUDIT=");
    is_old_glibc = version < VERSION_OF_GLIBC_2_35;
    /* Another auditor may want to see each call. */
    would_profile = is_old_glibc && !find(auditors, ":");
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
    if (would_profile) avoid_profiling(object);
    if (!is_running) reserve_static_tls(object, arguments, environment, !is_old_glibc);
    check_mixture(object);
    /* No symbol's binding is of interest. */
    return 0;
}

EXPORTED void la_activity(uintptr_t *cookie, unsigned activity) {
    (void)cookie;
    is_running |= activity == LA_ACT_CONSISTENT;
}
