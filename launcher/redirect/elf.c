/* Reads ELF files and loaded objects. A file may be anything: what is not understood counts as absent. */

#include "redirect.h"

#include <fcntl.h>
#include <sys/syscall.h>

/* Linkers write about 10 segments and 30 dynamic entries, and one more entry for each library that is needed. */
#define MAX_SEGMENTS 32
#define MAX_DYNAMIC_ENTRIES 256

struct elf {
    long file;
    size_t count;
    ElfW(Phdr) segments[MAX_SEGMENTS];
};

/* Reads up to `count` items of `size` bytes, and returns how many it got. */
static size_t read_items(const struct elf *elf, size_t offset, void *to, size_t size, size_t count) {
    long bytes = system_call(SYS_pread64, elf->file, (long)to, size * count, offset);
    return bytes < 0 ? 0 : bytes / size;
}

/* Any other file, or a missing one, has no segments. */
static void open_elf(struct elf *elf, const char *path) {
    elf->file = system_call(SYS_openat, AT_FDCWD, (long)path, O_RDONLY | O_CLOEXEC, 0);
    elf->count = 0;
    ElfW(Ehdr) header;
    if (elf->file < 0 || !read_items(elf, 0, &header, sizeof header, 1)) return;
    if (!after((char *)header.e_ident, ELFMAG) || header.e_ident[EI_CLASS] != ELFCLASS64) return;
    size_t count = header.e_phnum < MAX_SEGMENTS ? header.e_phnum : MAX_SEGMENTS;
    elf->count = read_items(elf, header.e_phoff, elf->segments, sizeof *elf->segments, count);
}

static void close_elf(const struct elf *elf) {
    if (elf->file >= 0) system_call(SYS_close, elf->file, 0, 0, 0);
}

static const ElfW(Phdr) *segment(const struct elf *elf, unsigned type) {
    for (size_t i = 0; i < elf->count; i++)
        if (elf->segments[i].p_type == type) return &elf->segments[i];
    return NULL;
}

size_t read_tls_size(const char *path) {
    struct elf elf;
    open_elf(&elf, path);
    close_elf(&elf);
    const ElfW(Phdr) *tls = segment(&elf, PT_TLS);
    return tls ? tls->p_memsz + tls->p_align : 0;
}

/* Where in the file its soname is, or 0. */
static size_t soname_offset(const struct elf *elf) {
    const ElfW(Phdr) *dynamic = segment(elf, PT_DYNAMIC);
    if (!dynamic) return 0;
    ElfW(Dyn) entries[MAX_DYNAMIC_ENTRIES];
    size_t count = read_items(elf, dynamic->p_offset, entries, sizeof *entries, MAX_DYNAMIC_ENTRIES);
    size_t strings = 0, soname = 0;
    for (size_t i = 0; i < count && entries[i].d_tag != DT_NULL; i++) {
        if (entries[i].d_tag == DT_STRTAB) strings = entries[i].d_un.d_ptr;
        if (entries[i].d_tag == DT_SONAME) soname = entries[i].d_un.d_val;
    }
    for (const ElfW(Phdr) *load = elf->segments; soname && load < elf->segments + elf->count; load++) {
        size_t within = strings + soname - load->p_vaddr;
        if (load->p_type == PT_LOAD && within < load->p_filesz) return load->p_offset + within;
    }
    return 0;
}

bool read_soname(const char *path, char name[NAME_MAX + 1]) {
    struct elf elf;
    open_elf(&elf, path);
    size_t offset = soname_offset(&elf);
    size_t size = offset ? read_items(&elf, offset, name, 1, NAME_MAX) : 0;
    close_elf(&elf);
    name[size] = '\0';
    return size > 0;
}

ElfW(Dyn) *dynamic_entry(ElfW(Dyn) *dynamic, long tag) {
    for (; dynamic->d_tag != DT_NULL; dynamic++)
        if (dynamic->d_tag == tag) return dynamic;
    return NULL;
}

bool is_editable(const struct link_map *object) {
    const ElfW(Dyn) *strings = object->l_ld ? dynamic_entry(object->l_ld, DT_STRTAB) : NULL;
    return strings && strings->d_un.d_ptr >= object->l_addr;
}
