/* What the other files need of a C library. */

#include "redirect.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

size_t length(const char *text) {
    size_t count = 0;
    while (text[count]) count++;
    return count;
}

const char *after(const char *text, const char *prefix) {
    while (*prefix)
        if (*text++ != *prefix++) return NULL;
    return text;
}

const char *find(const char *text, const char *part) {
    for (; *text; text++)
        if (*text == *part && after(text, part)) return text;
    return NULL;
}

const char *file_name(const char *path) {
    const char *name = path;
    while (*path)
        if (*path++ == '/') name = path;
    return name;
}

bool join(char *to, size_t room, const char *const *parts) {
    const char *last = to + room - 1;
    for (; *parts; parts++)
        for (const char *from = *parts; *from; from++) {
            if (to == last) return false;
            *to++ = *from;
        }
    *to = '\0';
    return true;
}

const char *variable(char **environment, const char *assignment) {
    for (; *environment; environment++) {
        const char *value = after(*environment, assignment);
        if (value) return value;
    }
    return "";
}

long system_call(long number, long a, long b, long c, long d) {
#if defined(__x86_64__)
    register long r10 __asm__("r10") = d;
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10) : "rcx", "r11", "memory");
    return number;
#elif defined(__aarch64__)
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b;
    register long x2 __asm__("x2") = c, x3 __asm__("x3") = d;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3) : "memory");
    return x0;
#else
    /* Other processors pay for a second C library. */
    return syscall(number, a, b, c, d);
#endif
}

bool exists(const char *path) { return system_call(SYS_faccessat, AT_FDCWD, (long)path, F_OK, 0) == 0; }
