/* usage: steps STEP... Every rank takes the steps in order, and rank 0 prints "done" at the end.
 *
 *   barrier         so that the ranks are connected
 *   traffic:ROUNDS  messages of all lengths, reductions and accumulates, all of which are checked
 *   flood           rank 0 sends rank 1 more short messages than the sockets hold
 *   send, receive   rank 0 sends one short message to rank 1, or waits for one from there
 *   sh:COMMAND      rank 0 runs a command
 *   await:FILE      rank 1 computes until the file exists
 *   compute:SECONDS, stop:SECONDS   rank 1 sleeps, or is stopped as by a debugger
 *   idle            rank 0 computes for ever
 *   hang            all ranks wait for a message that never comes
 *   accept:FILE, connect:FILE, spawn:HOST   joins another job, whose ranks take the later steps too
 */

#include <signal.h>
#include <stdint.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

enum { LONGEST = 1 << 17, REDUCED = 3000, FLOOD = 20000 };

static MPI_Comm comm;
static int rank, size;
static uint64_t out[LONGEST], in[2 * LONGEST];

/* Every other word is text that a capture would show. */
static uint64_t word(int from, int round, int at) {
    uint64_t text;
    memcpy(&text, "PAYLOAD!", sizeof text);
    return at % 2 ? (uint64_t)from << 48 | (uint64_t)round << 24 | (uint64_t)at : text;
}

static void exchange(int round, int count, int stride) {
    int to = (rank + 1) % size, from = (rank + size - 1) % size;
    MPI_Datatype type;
    MPI_Type_vector(count, 1, stride, MPI_UINT64_T, &type);
    MPI_Type_commit(&type);
    for (int i = 0; i < count; i++) out[i] = word(rank, round, i);
    MPI_Sendrecv(out, count, MPI_UINT64_T, to, 0, in, 1, type, from, MPI_ANY_TAG, comm, MPI_STATUS_IGNORE);
    for (int i = 0; i < count; i++) CHECK_EQ(in[i * stride], word(from, round, i));
    MPI_Type_free(&type);
}

static void traffic(int rounds) {
    static uint64_t totals[REDUCED];
    memset(totals, 0, sizeof totals);
    MPI_Win win;
    MPI_Win_create(totals, sizeof totals, sizeof *totals, MPI_INFO_NULL, comm, &win);
    MPI_Win_fence(0, win);
    for (int round = 0; round < rounds; round++) {
        for (int count = 2; count <= LONGEST; count *= 4) exchange(round, count, 1 + round % 2);
        for (int i = 0; i < REDUCED; i++) out[i] = word(0, 0, i);
        MPI_Allreduce(out, in, REDUCED, MPI_UINT64_T, MPI_SUM, comm);
        for (int i = 0; i < REDUCED; i++) CHECK_EQ(in[i], out[i] * size);
        MPI_Accumulate(out, REDUCED, MPI_UINT64_T, (rank + 1) % size, 0, REDUCED, MPI_UINT64_T, MPI_SUM, win);
        MPI_Win_fence(0, win);
    }
    for (int i = 0; i < REDUCED; i++) CHECK_EQ(totals[i], word(0, 0, i) * rounds);
    MPI_Win_free(&win);
}

static long peak_kib(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

static void flood(void) {
    long before = peak_kib();
    for (int i = 0; i < FLOOD; i++) {
        out[0] = i;
        if (rank == 0) MPI_Send(out, 1000, MPI_UINT64_T, 1, 0, comm);
        if (rank == 1) MPI_Recv(in, 1000, MPI_UINT64_T, 0, 0, comm, MPI_STATUS_IGNORE);
        if (rank == 1) CHECK_EQ(in[0], i);
    }
    /* It has sent 160 MB. */
    if (rank == 0) CHECK(peak_kib() - before < 24 << 10);
}

static void stop(int seconds) {
    pid_t child = fork();
    if (child == 0) {
        sleep(seconds);
        _exit(kill(getppid(), SIGCONT));
    }
    raise(SIGSTOP);
    waitpid(child, NULL, 0);
}

static void merge(MPI_Comm inter, int high) {
    MPI_Intercomm_merge(inter, high, &comm);
    MPI_Comm_disconnect(&inter);
}

static void meet(const char *file, int accepts) {
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm inter;
    if (accepts && rank == 0) {
        MPI_Open_port(MPI_INFO_NULL, port);
        CHECK_EQ(symlink(port, file), 0);
    }
    while (!accepts && readlink(file, port, sizeof port - 1) < 0) usleep(10000);
    (accepts ? MPI_Comm_accept : MPI_Comm_connect)(port, MPI_INFO_NULL, 0, comm, &inter);
    merge(inter, !accepts);
}

static void spawn(char *program, const char *host, char **steps) {
    MPI_Info info;
    MPI_Comm inter;
    MPI_Info_create(&info);
    MPI_Info_set(info, "host", host);
    MPI_Comm_spawn(program, steps, 1, info, 0, comm, &inter, MPI_ERRCODES_IGNORE);
    MPI_Info_free(&info);
    merge(inter, 0);
}

static void take_step(char *program, char **steps) {
    char *name = strdup(*steps), *value = strchr(name, ':');
    if (value) *value++ = 0;
    MPI_Status *ignore = MPI_STATUS_IGNORE;
#define IS(step) (strcmp(name, step) == 0)
    if (IS("barrier")) MPI_Barrier(comm);
    else if (IS("traffic")) traffic(atoi(value));
    else if (IS("flood")) flood();
    else if (IS("send") || IS("receive")) {
        int sender = IS("receive");
        if (rank == sender) MPI_Send(out, 1, MPI_UINT64_T, !sender, 0, comm);
        if (rank == !sender) MPI_Recv(in, 1, MPI_UINT64_T, sender, 0, comm, ignore);
    } else if (IS("sh")) CHECK(rank != 0 || system(value) == 0);
    else if (IS("await")) while (rank == 1 && access(value, F_OK) != 0) usleep(10000);
    else if (IS("compute")) sleep(rank == 1 ? atoi(value) : 0);
    else if (IS("stop")) rank == 1 ? stop(atoi(value)) : (void)0;
    else if (IS("idle")) while (rank == 0) pause();
    else if (IS("hang")) MPI_Recv(NULL, 0, MPI_BYTE, MPI_ANY_SOURCE, 99, comm, ignore);
    else if (IS("accept") || IS("connect")) meet(value, IS("accept"));
    else if (IS("spawn")) spawn(program, value, steps + 1);
    else FAIL("there is no step %s", name);
    free(name);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm parent;
    MPI_Comm_get_parent(&parent);
    comm = MPI_COMM_WORLD;
    if (parent != MPI_COMM_NULL) merge(parent, 1);
    for (int step = 1; rank = rank_in(comm), size = size_of(comm), step < argc; step++)
        take_step(argv[0], argv + step);
    MPI_Finalize();
    if (rank == 0) puts("done");
    return 0;
}
