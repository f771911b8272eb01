/* Which of rmpi's libraries stands for a name. The install's folders are the table. */

#include "redirect.h"

/* The install's lib folder. The loader takes no auditor with a longer path. */
static char lib[NAME_MAX];

bool locate_install(const char *auditors) {
    /* Our entry is LIB/rmpi/redirect.so, or has one more folder before the file's name. */
    const char *entry = auditors, *folder = NULL;
    for (const char *at = auditors; *at; at++) {
        if (*at == ':') entry = at + 1, folder = NULL;
        if (*at != '/') continue;
        if (after(at, "/rmpi/")) folder = at;
        if (folder && after(at, "/redirect.so") && (size_t)(folder - entry) < sizeof lib) {
            for (char *to = lib; entry < folder;) *to++ = *entry++;
            return true;
        }
    }
    return false;
}

static const char *in_folder(const char *folder, const char *name) {
    static char path[2 * NAME_MAX + 32];
    return JOIN(path, lib, folder, name) && exists(path) ? path : NULL;
}

const char *library_named(const char *name) {
    /* All of ours have such names. Other libraries then cost no system call. */
    if (!after(name, "lib") || !find(name, "mpi")) return NULL;
    /* The folder itself may be that of a Python or conda environment, where other libraries are not ours. */
    if (after(name, "libmpi") && find(name, "_abi.so")) return in_folder("/", name);
    const char *path = in_folder("/mpich-abi/", name);
    return path ? path : in_folder("/openmpi-abi/", name);
}

const char *library_like(const char *path) {
    char soname[NAME_MAX + 1];
    /* Opening every file that the loader tries would double its work. */
    return find(file_name(path), "mpi") && read_soname(path, soname) ? library_named(soname) : NULL;
}
