/* Before glibc 2.35, any auditor makes the loader bind all calls lazily and never patch the GOT. Each call between
 * libraries then passes through a profiling trampoline, which saves all registers and takes about 180 instructions.
 * This file edits an object's dynamic section so that the loader binds its calls as it would without an auditor. */

#include "redirect.h"

/* Objects past this many keep the trampoline. */
#define MAX_LAZY_OBJECTS 4096

/* The first entries of a GOT, which the lazy stubs in the PLT use. */
struct got_header {
    void *dynamic;
    struct link_map *object;
    void *resolver;
};

/* Nothing defines or calls this. A lazy reference to it makes the loader put its ordinary resolver in our own GOT. */
__attribute__((weak, visibility("default"))) void rmpi_redirect_undefined(void);
__attribute__((used)) static void refer_lazily(void) { rmpi_redirect_undefined(); }

static bool has_flag(ElfW(Dyn) *dynamic, long tag, unsigned flag) {
    const ElfW(Dyn) *flags = dynamic_entry(dynamic, tag);
    return flags && flags->d_un.d_val & flag;
}

/* Moves the relocations of calls into the table of those of data, which they follow, and which is never lazy. */
static void bind_now(ElfW(Dyn) *dynamic, uintptr_t calls) {
    ElfW(Dyn) *data = dynamic_entry(dynamic, DT_RELA), *data_size = dynamic_entry(dynamic, DT_RELASZ);
    ElfW(Dyn) *calls_size = dynamic_entry(dynamic, DT_PLTRELSZ);
    if (!data || data->d_un.d_ptr + data_size->d_un.d_val != calls) return;
    data_size->d_un.d_val += calls_size->d_un.d_val;
    calls_size->d_un.d_val = 0;
}

/* Puts the ordinary resolver in the object's GOT, and gives the loader a decoy to put the trampoline in. */
static void bind_lazily(struct link_map *object, ElfW(Dyn) *got) {
    /* The loader takes a GOT whose `object` is set for the work of prelink, so a decoy serves once. */
    static struct got_header decoys[MAX_LAZY_OBJECTS];
    static size_t used;
    const struct got_header *own = (void *)dynamic_entry(_DYNAMIC, DT_PLTGOT)->d_un.d_ptr;
    struct got_header *header = (void *)got->d_un.d_ptr;
    if (header->object || used == MAX_LAZY_OBJECTS || !own->resolver) return;
    header->object = object;
    header->resolver = own->resolver;
    got->d_un.d_ptr = (uintptr_t)&decoys[used++];
}

void avoid_profiling(struct link_map *object) {
#if defined(__x86_64__) || defined(__aarch64__)
    ElfW(Dyn) *dynamic = object->l_ld;
    /* The loader has relocated itself already. */
    if (!is_editable(object) || after(file_name(object->l_name), "ld-")) return;
    ElfW(Dyn) *got = dynamic_entry(dynamic, DT_PLTGOT), *calls = dynamic_entry(dynamic, DT_JMPREL);
    if (!got || !calls) return;
    if (dynamic_entry(dynamic, DT_BIND_NOW) || has_flag(dynamic, DT_FLAGS, DF_BIND_NOW) ||
        has_flag(dynamic, DT_FLAGS_1, DF_1_NOW))
        bind_now(dynamic, calls->d_un.d_ptr);
    else
        bind_lazily(object, got);
#else
    /* Other processors lay out the GOT in other ways. */
    (void)object, (void)has_flag, (void)bind_now, (void)bind_lazily;
#endif
}
