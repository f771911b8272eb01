/* Succeeds if a call into a library leaves the function's address in the GOT, so that later calls go straight there.
 * With -DLAZY it also refers to a function that nothing defines, which only lazy binding allows. It uses no MPI. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <string.h>
#include <unistd.h>

int never_defined(void);

static const void *table(long tag) {
    const ElfW(Dyn) *entry = _DYNAMIC;
    while (entry->d_tag != tag) entry++;
    return (void *)entry->d_un.d_ptr;
}

int main(void) {
#ifdef LAZY
    if (getpid() == 0) return never_defined();
#endif
    getppid();
    const ElfW(Sym) *symbols = table(DT_SYMTAB);
    const char *names = table(DT_STRTAB);
    const ElfW(Rela) *call = table(DT_JMPREL);
    while (strcmp(names + symbols[ELF64_R_SYM(call->r_info)].st_name, "getppid") != 0) call++;
    void **slot = (void *)(_r_debug.r_map->l_addr + call->r_offset);
    return *slot != dlsym(RTLD_DEFAULT, "getppid");
}
