/* redirect.so makes a process load rmpi where it asks for another MPI library.
 *
 * rmpirun names it in LD_AUDIT, so glibc's loader consults it in every process of a rank: see rtld-audit(7).
 * It uses no C library, since the loader would give it a second copy of one. The loader calls it with a lock held.
 *
 *   audit.c       the functions that the loader calls
 *   libraries.c   which of rmpi's libraries stands for a name
 *   mixture.c     warns of a process that loads two MPIs
 *   static_tls.c  restores the room for thread-local storage that an auditor takes away
 *   plt.c         restores the speed of calls, which an auditor takes away before glibc 2.35
 *   elf.c         reads ELF files and loaded objects
 *   system.c      strings and system calls
 */

#include <link.h>
#include <linux/limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* libraries.c */

/* Finds the install from the value of LD_AUDIT. */
bool locate_install(const char *auditors);
/* The path of rmpi's library with this file name, or null. It is valid until the next call. */
const char *library_named(const char *name);
/* The same for the library that has the soname of the file at `path`. */
const char *library_like(const char *path);

/* mixture.c */

/* Notes a library that has been loaded, and warns if it clashes with an earlier one. */
void check_mixture(const struct link_map *library);

/* static_tls.c */

/* Counts the thread-local storage of a library that is loaded at start-up. May start the process again.
 * `has_tunable` is false if glibc may be too old to make more room. */
void reserve_static_tls(const struct link_map *library, char **argv, char **environment, bool has_tunable);

/* plt.c */

/* Keeps the calls of an object, which is not yet relocated, off the loader's profiling trampoline. */
void avoid_profiling(struct link_map *object);

/* elf.c */

/* The bytes of thread-local storage in the library at `path`, with the most padding that their alignment may need. */
size_t read_tls_size(const char *path);
/* Reads the soname of the library at `path`, if it is one and has one. */
bool read_soname(const char *path, char name[NAME_MAX + 1]);
/* The next entry with this tag in a dynamic section, or null. */
ElfW(Dyn) *dynamic_entry(ElfW(Dyn) *dynamic, long tag);
/* Whether an object's dynamic section is writable. The loader has then made the addresses in it absolute. */
bool is_editable(const struct link_map *object);

/* system.c */

size_t length(const char *text);
/* The rest of `text` after `prefix`, or null if it starts otherwise. */
const char *after(const char *text, const char *prefix);
/* The first `part` in `text`, or null. */
const char *find(const char *text, const char *part);
/* What follows the last slash. */
const char *file_name(const char *path);
/* Writes `parts`, which end with null, one after another. Returns false if they need more than `room` bytes. */
bool join(char *to, size_t room, const char *const *parts);
#define JOIN(array, ...) join(array, sizeof array, (const char *[]){__VA_ARGS__, NULL})
/* The value of the variable that `assignment`, such as "PATH=", starts to set. It is empty if that is unset. */
const char *variable(char **environment, const char *assignment);

/* The result is negative on failure. */
long system_call(long number, long a, long b, long c, long d);
bool exists(const char *path);
