/* Warns of a process that loads two MPIs. Their functions have the same names, so calls meant for one may reach the
 * other. It is no error, since a program may never call the second: many link a parallel HDF5 and use it serially. */

#include "redirect.h"

#include <sys/syscall.h>

static const char *const C_LIBRARIES[] = {"libmpi", "libmpich", "libmpi_abi", NULL};
static const char *const FORTRAN_LIBRARIES[] = {"libmpifort", "libmpichfort", "libmpi_mpifh", NULL};

/* Whether `name` is one of `stems` with any version, or a copy of one that a Python wheel has renamed. */
static bool is_among(const char *name, const char *const *stems) {
    for (; *stems; stems++) {
        const char *rest = after(name, *stems);
        if (rest && (after(rest, ".so") || *rest == '-')) return true;
    }
    return false;
}

static void warn(const char *const *parts) {
    char line[4 * NAME_MAX];
    if (join(line, sizeof line, parts)) system_call(SYS_write, 2, (long)line, length(line), 0);
}
#define WARN(...) warn((const char *[]){"rmpi: warning: ", __VA_ARGS__, "\n", NULL})

/* Whether a library only leads to an MPI library, as the stubs do that stand for symbolic links in a wheel. */
static bool is_alias(const struct link_map *library) {
    if (!is_editable(library)) return false;
    const char *strings = (char *)dynamic_entry(library->l_ld, DT_STRTAB)->d_un.d_ptr;
    for (ElfW(Dyn) *needed = library->l_ld; (needed = dynamic_entry(needed, DT_NEEDED)); needed++)
        if (is_among(file_name(strings + needed->d_un.d_val), C_LIBRARIES)) return true;
    return false;
}

void check_mixture(const struct link_map *library) {
    static char first[NAME_MAX + 1], foreign_fortran[NAME_MAX + 1];
    static bool has_rmpi;
    const char *path = library->l_name, *name = file_name(path);
    if (is_among(name, C_LIBRARIES) && !is_alias(library)) {
        /* One of ours may be loaded under several names. */
        const char *ours = library_like(path);
        if (ours) has_rmpi = true, name = file_name(ours);
        if (!*first)
            JOIN(first, name);
        else if (!after(name, first) || !after(first, name))
            WARN("this process loads two MPI libraries, ", first, " and ", name,
                 ", and can use only one. Build the program and all its libraries for the same MPI.");
    } else if (is_among(name, FORTRAN_LIBRARIES) && !library_like(path)) {
        JOIN(foreign_fortran, name);
    }
    if (has_rmpi && *foreign_fortran) {
        WARN("this process loads another MPI's ", foreign_fortran,
             ", which this install of rmpi lacks. Install rmpi again, with Fortran.");
        *foreign_fortran = '\0';
    }
}
