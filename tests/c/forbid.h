/* Makes a system call fail in this thread and in those that it starts, as a container or a file system may. */

#ifndef FORBID_H
#define FORBID_H

#include "check.h"
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Gives seccomp's `verdict` on the calls whose second argument is from `least` to `most`. */
static inline void filter_call(int call, unsigned least, unsigned most, unsigned verdict) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 4),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
        BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, least, 0, 2),
        BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, most, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, verdict),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    CHECK(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){sizeof rules / sizeof *rules, rules}));
}

/* Only calls whose second argument is from `least` to `most` fail. */
static inline void forbid_some(int call, unsigned least, unsigned most, int error) {
    filter_call(call, least, most, SECCOMP_RET_ERRNO | error);
}

static inline void forbid(int call) {
    forbid_some(call, 0, -1, EPERM);
    CHECK(syscall(call, 0, 0, 0, 0, 0, 0) == -1 && errno == EPERM);
}

#endif
