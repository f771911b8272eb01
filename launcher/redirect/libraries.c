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
    if (!after(name, "lib")) return NULL;
    /* The folder itself may be that of a Python or conda environment, where other libraries are not ours. */
    if (after(name, "libmpi") && find(name, "_abi.so")) return in_folder("/", name);
    const char *path = in_folder("/mpich-abi/", name);
    return path ? path : in_folder("/openmpi-abi/", name);
}

/* Reads the soname of an open library into `name`, which has room for NAME_MAX bytes. */
static bool read_soname(int file, const ElfW(Ehdr) *header, char *name) {
    ElfW(Phdr) segment;
    unsigned next = 0;
    if (!next_segment(file, header, PT_DYNAMIC, &next, &segment)) return false;
    ElfW(Dyn) entry;
    size_t strings = 0, soname = 0;
    for (size_t at = 0; at < segment.p_filesz; at += sizeof entry) {
        if (!read_at(file, &entry, sizeof entry, segment.p_offset + at) || entry.d_tag == DT_NULL) break;
        if (entry.d_tag == DT_STRTAB) strings = entry.d_un.d_ptr;
        if (entry.d_tag == DT_SONAME) soname = entry.d_un.d_val;
    }
    for (next = 0; soname && next_segment(file, header, PT_LOAD, &next, &segment);) {
        size_t at = strings + soname - segment.p_vaddr;
        if (at >= segment.p_filesz) continue;
        for (size_t count = 0; count < NAME_MAX; count++) {
            if (!read_at(file, &name[count], 1, segment.p_offset + at + count)) return false;
            if (!name[count]) return true;
        }
    }
    return false;
}

const char *library_like(const char *path) {
    /* Opening every file that the loader tries would double its work. */
    if (!find(file_name(path), "mpi")) return NULL;
    ElfW(Ehdr) header;
    int file = open_elf(path, &header);
    if (file < 0) return NULL;
    char soname[NAME_MAX];
    bool has_soname = read_soname(file, &header, soname);
    close_file(file);
    return has_soname ? library_named(soname) : NULL;
}
