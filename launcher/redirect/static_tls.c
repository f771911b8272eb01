/* Without an auditor, the loader sizes each thread's static thread-local storage to fit the program's libraries.
 * With one, it fixes the size before it has seen them, and a library that needs more than the spare room fails to
 * load: "cannot allocate memory in static TLS block". jemalloc and the thread and leak sanitizers are such libraries.
 *
 * A tunable sets the spare room, but only at the start of a process. So when the libraries outgrow it, the process
 * starts again with more. None of its code has run by then. */

#include "redirect.h"

#include <sys/syscall.h>

#define TUNABLE "glibc.rtld.optional_static_tls="
/* The tunable's default. The loader adds over 1,400 bytes to its value, which are meant for dlopen. */
#define DEFAULT_ROOM 512
/* How much of those bytes the program's own libraries may take. */
#define BORROWED 512
/* Preloaded libraries with more than this in all stay as they are. */
#define MAX_COPIED_RELOCATIONS 32768

#if defined(__x86_64__)
#define STATIC_TLS_RELOCATION R_X86_64_TPOFF64
#elif defined(__aarch64__)
#define STATIC_TLS_RELOCATION R_AARCH64_TLS_TPREL
#endif

/* The tunable's last value in `tunables`, which is decimal or hexadecimal. */
static size_t room_in(const char *tunables) {
    size_t room = DEFAULT_ROOM;
    for (const char *at = tunables; (at = find(at, TUNABLE));) {
        at += length(TUNABLE);
        unsigned base = after(at, "0x") ? 16 : 10;
        room = 0;
        for (at += base == 16 ? 2 : 0; *at && *at != ':'; at++)
            room = room * base + (*at <= '9' ? *at - '0' : (*at | ' ') - 'a' + 10);
    }
    return room;
}

/* Whether starting /proc/self/exe with the same arguments gives the same process. */
static bool can_restart(char **environment) {
    /* The process would leave Valgrind. */
    if (find(variable(environment, "LD_PRELOAD="), "/vgpreload_")) return false;
    while (*environment) environment++;
    /* The loader has no base when it is itself the command, and has then removed its own arguments. */
    for (const ElfW(auxv_t) *entry = (void *)(environment + 1); entry->a_type != AT_NULL; entry++)
        if (entry->a_type == AT_BASE) return entry->a_un.a_val != 0;
    return false;
}

/* Returns only on failure. */
static void restart(char **argv, char **environment, const char *tunables, size_t room) {
    char digits[24], *number = digits + sizeof digits;
    for (*--number = '\0'; room; room /= 10) *--number = '0' + room % 10;
    char assignment[length(tunables) + 96];
    JOIN(assignment, "GLIBC_TUNABLES=", tunables, *tunables ? ":" : "", TUNABLE, number);

    size_t count = 0;
    while (environment[count]) count++;
    char *variables[count + 2], **next = variables;
    for (; *environment; environment++)
        if (!after(*environment, "GLIBC_TUNABLES=")) *next++ = *environment;
    *next++ = assignment;
    *next = NULL;

    /* By its own path, so that the process is not named "exe". */
    char program[PATH_MAX];
    long size = system_call(SYS_readlinkat, 0, (long)"/proc/self/exe", (long)program, sizeof program - 1);
    if (size < 0) return;
    program[size] = '\0';
    system_call(SYS_execve, (long)program, (long)argv, (long)variables, 0);
}

/* Makes the loader put a library's storage in the static block, by adding a relocation that needs it there. */
static void force_static(const struct link_map *library) {
#ifdef STATIC_TLS_RELOCATION
    static ElfW(Rela) copies[MAX_COPIED_RELOCATIONS];
    static size_t used;
    static uintptr_t ignored;
    if (!is_editable(library)) return;
    ElfW(Dyn) *table = dynamic_entry(library->l_ld, DT_RELA), *size = dynamic_entry(library->l_ld, DT_RELASZ);
    if (!table || used + size->d_un.d_val / sizeof *copies >= MAX_COPIED_RELOCATIONS) return;
    /* Some linkers let this table cover that of calls, which the loader notices only while it stays in place. */
    ElfW(Dyn) *calls = dynamic_entry(library->l_ld, DT_JMPREL);
    bool has_calls = calls && dynamic_entry(library->l_ld, DT_PLTRELSZ)->d_un.d_val;
    if (has_calls && calls->d_un.d_ptr - table->d_un.d_ptr < size->d_un.d_val) return;
    const ElfW(Rela) *from = (void *)table->d_un.d_ptr;
    table->d_un.d_ptr = (uintptr_t)&copies[used];
    for (size_t left = size->d_un.d_val / sizeof *copies; left; left--) copies[used++] = *from++;
    copies[used++] = (ElfW(Rela)){(uintptr_t)&ignored - library->l_addr, STATIC_TLS_RELOCATION, 0};
    size->d_un.d_val += sizeof *copies;
#else
    (void)library;
#endif
}

void reserve_static_tls(const struct link_map *library, char **argv, char **environment, bool has_tunable) {
    static size_t needed;
    /* The vDSO has no path. Nor has the program, whose storage the loader always counts. */
    size_t size = find(library->l_name, "/") ? read_tls_size(library->l_name) : 0;
    if (!size) return;
    needed += size;
    const char *tunables = variable(environment, "GLIBC_TUNABLES=");
    size_t room = room_in(tunables);
    if (needed > room + BORROWED && can_restart(environment))
        restart(argv, environment, tunables, needed + DEFAULT_ROOM);

    /* Other storage comes from malloc at its first use, which a tool that replaces malloc or samples cannot bear. */
    bool fits = needed <= (has_tunable ? room : DEFAULT_ROOM) + BORROWED;
    if (fits && find(variable(environment, "LD_PRELOAD="), file_name(library->l_name))) force_static(library);
}
