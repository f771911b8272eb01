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

void reserve_static_tls(const struct link_map *library, char **argv, char **environment) {
    static size_t needed;
    /* The vDSO has no path. Nor has the program, whose storage the loader always counts. */
    if (!find(library->l_name, "/")) return;
    needed += read_tls_size(library->l_name);
    if (needed <= BORROWED) return;
    const char *tunables = variable(environment, "GLIBC_TUNABLES=");
    if (needed > room_in(tunables) + BORROWED && can_restart(environment))
        restart(argv, environment, tunables, needed + DEFAULT_ROOM);
}
