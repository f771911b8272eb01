/* Flips a bit of a message on its way: damage data|header BYTES [strided|early|collective]. Two ranks.
 *
 * Over TCP the program stands in for the C library's send calls. In shared memory the sender finds its
 * message in the segment while the receiver looks away. */

#define _GNU_SOURCE
#include <signal.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "pattern.h"

enum { TAG = 0x1badcafe };
static const char MARK[] = "-- flip me --";
static const void *target;
static size_t target_length;

static int flip_in(void *bytes, size_t length) {
    char *found = target ? memmem(bytes, length, target, target_length) : NULL;
    if (found) *found ^= 4, target = NULL;
    return found != NULL;
}

ssize_t sendmsg(int socket, const struct msghdr *message, int flags) {
    if (!target) return syscall(SYS_sendmsg, socket, message, flags);
    static char joined[MIB];
    size_t length = 0;
    for (size_t i = 0; i < message->msg_iovlen; i++) {
        memcpy(joined + length, message->msg_iov[i].iov_base, message->msg_iov[i].iov_len);
        length += message->msg_iov[i].iov_len;
    }
    flip_in(joined, length);
    return syscall(SYS_sendto, socket, joined, length, flags, NULL, 0);
}

ssize_t send(int socket, const void *bytes, size_t length, int flags) {
    struct iovec part = {(void *)bytes, length};
    return sendmsg(socket, &(struct msghdr){.msg_iov = &part, .msg_iovlen = 1}, flags);
}

static void flip_in_shared_memory(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[500], *start, *end;
    while (fgets(line, sizeof line, maps))
        if (strstr(line, "memfd:rmpi") && sscanf(line, "%p-%p", (void **)&start, (void **)&end) == 2) flip_in(start, end - start);
    fclose(maps);
}

int main(int argc, char **argv) {
    const char *variant = argc > 3 ? argv[3] : "";
    int bytes = atoi(argv[2]), strided = !strcmp(variant, "strided"), collective = !strcmp(variant, "collective");
    int early = !strcmp(variant, "early"), tag = TAG, pids[2], signal, flag;
    sigset_t go;
    sigemptyset(&go);
    sigaddset(&go, SIGUSR1);
    sigprocmask(SIG_BLOCK, &go, NULL);
    MPI_Init(&argc, &argv);
    return_errors();
    MPI_Allgather(&(int){getpid()}, 1, MPI_INT, pids, 1, MPI_INT, WORLD);

    unsigned char *data = calloc(2, bytes);
    MPI_Datatype type = MPI_BYTE;
    MPI_Request request;
    if (strided) MPI_Type_create_resized(MPI_BYTE, 0, 2, &type), MPI_Type_commit(&type);
    if (rank_in(WORLD) == 0) {
        for (size_t at = 0; at < sizeof MARK; at++) data[at << strided] = MARK[at];
        sigwait(&go, &signal);
        if (!strcmp(argv[1], "header")) target = &tag, target_length = sizeof tag;
        else target = MARK, target_length = sizeof MARK;
        collective ? MPI_Ibcast(data, bytes, type, 0, WORLD, &request) : MPI_Isend(data, bytes, type, 1, TAG, WORLD, &request);
        if (bytes > 256 * KIB) {
            /* The data leaves only once the receiver has asked for it. */
            kill(pids[1], SIGUSR1);
            sigwait(&go, &signal);
            for (int polls = 0; polls < 8; polls++) MPI_Request_get_status(request, &flag, MPI_STATUS_IGNORE);
        }
        flip_in_shared_memory();
        CHECK(target == NULL);
        kill(pids[1], SIGUSR1);
        CHECK_OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    } else {
        kill(pids[0], SIGUSR1);
        sigwait(&go, &signal);
        if (early || bytes > 256 * KIB) MPI_Probe(0, TAG, WORLD, MPI_STATUS_IGNORE);
        collective ? MPI_Ibcast(data, bytes, type, 0, WORLD, &request) : MPI_Irecv(data, bytes, type, 0, TAG, WORLD, &request);
        if (bytes > 256 * KIB) kill(pids[0], SIGUSR1), sigwait(&go, &signal);
        char text[MPI_MAX_ERROR_STRING];
        int code = MPI_Wait(&request, MPI_STATUS_IGNORE), length;
        MPI_Error_string(code, text, &length);
        puts(code != MPI_SUCCESS ? text : data[0] != MARK[0] ? "wrong data arrived" : "all is well");
    }
    /* Later messages are not affected. */
    CHECK_OK(MPI_Barrier(WORLD));
    return MPI_Finalize();
}
