/* What must hold under load and in hard surroundings: limits CASE. */

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "forbid.h"
#include "pattern.h"

static int rank, size;

static struct rusage usage(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage;
}

static void check_peak_memory(void) {
    if (usage().ru_maxrss > 128 * KIB) FAIL("the peak was %ld KiB", usage().ru_maxrss);
}

/* A million messages while the receiver polls for another tag. */
static void flood(int immediate) {
    enum { MESSAGES = 1000000 };
    static int body[KIB / sizeof(int)], numbers[MESSAGES / 1000 + KIB];
    int flag;
    MPI_Request request;
    for (int i = 0; i < COUNT_OF(numbers); i++) numbers[i] = i;
    if (rank == 1) {
        for (double until = MPI_Wtime() + 1; MPI_Wtime() < until;) MPI_Iprobe(0, MESSAGES, WORLD, &flag, MPI_STATUS_IGNORE);
        if (immediate) MPI_Recv(NULL, 0, MPI_INT, 0, MESSAGES, WORLD, MPI_STATUS_IGNORE);
    }
    for (int i = 0; i < MESSAGES; i++) {
        if (rank == 1) {
            MPI_Recv(body, KIB, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
            CHECK_EQ(body[0], i % 997);
        } else if (immediate) {
            MPI_Isend(numbers + i % 997, KIB, MPI_BYTE, 1, 0, WORLD, &request);
            MPI_Request_free(&request);
        } else {
            MPI_Send(numbers + i % 997, KIB, MPI_BYTE, 1, 0, WORLD);
        }
    }
    if (rank == 0 && immediate) MPI_Send(NULL, 0, MPI_INT, 1, MESSAGES, WORLD);
    MPI_Barrier(WORLD);
    check_peak_memory();
}

/* The wanted message lies behind 100,000 others, which are then taken last first. */
static void behind(void) {
    enum { UNWANTED = 100000 };
    static MPI_Request requests[UNWANTED];
    static int values[UNWANTED + 256];
    for (int i = 0; rank == 0 && i < UNWANTED; i++) {
        values[i] = i;
        MPI_Isend(values + i, 1, MPI_INT, 1, i, WORLD, requests + i);
    }
    if (rank == 0) MPI_Ssend(NULL, 0, MPI_INT, 1, UNWANTED, WORLD), MPI_Waitall(UNWANTED, requests, MPI_STATUSES_IGNORE);
    if (rank == 0) return;
    MPI_Recv(NULL, 0, MPI_INT, 0, UNWANTED, WORLD, MPI_STATUS_IGNORE);
    for (int i = UNWANTED - 1; i >= 0; i--) MPI_Irecv(values + i, 1, MPI_INT, 0, i, WORLD, requests + i);
    MPI_Waitall(UNWANTED, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < UNWANTED; i++) CHECK_EQ(values[i], i);
}

static double processor_seconds(void) {
    struct rusage now = usage();
    return now.ru_utime.tv_sec + now.ru_stime.tv_sec + (now.ru_utime.tv_usec + now.ru_stime.tv_usec) * 1e-6;
}

/* For five seconds, rank 1 waits for a message, rank 2 for room to send, and rank 3 in MPI_Finalize. */
static void idle(void) {
    unsigned char *data = filled(KIB, 0);
    MPI_Barrier(WORLD);
    double before = processor_seconds();
    if (rank == 0) pause_ms(5000), MPI_Send(NULL, 0, MPI_INT, 1, 0, WORLD);
    if (rank == 1) MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < 500 && rank == 0 && size > 2; i++) MPI_Recv(data, KIB, MPI_BYTE, 2, 0, WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < 500 && rank == 2; i++) MPI_Send(data, KIB, MPI_BYTE, 0, 0, WORLD);
    MPI_Finalize();
    if (processor_seconds() - before > 0.1) FAIL("waiting took %g s of a core", processor_seconds() - before);
    exit(0);
}

/* The sender stays out of MPI until the receiver signals that the messages are there. */
static void overlap(void) {
    enum { BYTES = 16 * MIB, PARTS = 40, PART = 200 * KIB };
    unsigned char *data = filled(BYTES, rank), *strided = calloc(2, MIB);
    MPI_Request requests[PARTS + 2];
    MPI_Datatype spaced;
    sigset_t done;
    int pid = getpid(), signal;
    sigemptyset(&done);
    sigaddset(&done, SIGUSR1);
    sigprocmask(SIG_BLOCK, &done, NULL);
    MPI_Bcast(&pid, 1, MPI_INT, 0, WORLD);
    if (rank == 0) {
        MPI_Isend(data, BYTES, MPI_BYTE, 1, 0, WORLD, requests);
        MPI_Isend(data, MIB, MPI_BYTE, 1, 0, WORLD, requests + 1);
        for (int i = 0; i < PARTS; i++) MPI_Isend(data, PART, MPI_BYTE, 1, 0, WORLD, requests + 2 + i);
        sigwait(&done, &signal);
        MPI_Waitall(PARTS + 2, requests, MPI_STATUSES_IGNORE);
        return;
    }
    MPI_Recv(data, BYTES, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK_FILLED(data, BYTES, 0);
    MPI_Type_create_resized(MPI_BYTE, 0, 2, &spaced);
    MPI_Type_commit(&spaced);
    MPI_Recv(strided, MIB, spaced, 0, 0, WORLD, MPI_STATUS_IGNORE);
    for (int at = 0; at < MIB; at++) CHECK(strided[2 * at] == byte_at(at, 0) && strided[2 * at + 1] == 0);
    for (int i = 0; i < PARTS; i++) {
        MPI_Recv(memset(data, 0, PART), PART, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK_FILLED(data, PART, 0);
    }
    kill(pid, SIGUSR1);
}

/* Large messages whose sender dawdles, so that the receiver tries to read them itself. */
static void slow_sender(void) {
    enum { BYTES = 8 * MIB };
    unsigned char *data = malloc(BYTES);
    for (int round = 0; round < 12; round++) {
        MPI_Request request;
        fill(data, BYTES, round + 100 * rank);
        MPI_Barrier(WORLD);
        if (rank == 0) MPI_Isend(data, BYTES, MPI_BYTE, 1, 0, WORLD, &request), pause_ms(round % 4);
        else MPI_Irecv(data, BYTES, MPI_BYTE, 0, 0, WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK_FILLED(data, BYTES, round);
    }
}

/* Ranks that share cores read long blocks from one another's memory. Here one of them may be forbidden to. */
static void crowded_alltoall(int forbidden) {
    enum { INTS = 20000 };
    int *out = malloc(size * INTS * sizeof(int)), *in = malloc(size * INTS * sizeof(int));
    if (forbidden && rank == 1) forbid(SYS_process_vm_readv);
    for (int i = 0; i < 60; i++) MPI_Barrier(WORLD);
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < size * INTS; i++) out[i] = rank * size * INTS + i + round;
        MPI_Alltoall(out, INTS, MPI_INT, in, INTS, MPI_INT, WORLD);
        for (int i = 0; i < size * INTS; i++) CHECK_EQ(in[i], (i / INTS * size + rank) * INTS + i % INTS + round);
    }
}

static volatile sig_atomic_t ticks;
static void tick(int signal) { ticks += signal == SIGALRM; }

static void start_ticking(void) {
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = tick}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 300}, {0, 300}}, NULL);
}

/* Signals without SA_RESTART from before MPI_Init on, and children while messages are under way. */
static void disturbed(void) {
    long sizes[] = SIZES;
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        unsigned char *out = filled(sizes[i], rank), *in = malloc(sizes[i] + 1);
        MPI_Request requests[2];
        int status;
        MPI_Isend(out, sizes[i], MPI_BYTE, 1 - rank, 0, WORLD, requests);
        MPI_Irecv(in, sizes[i], MPI_BYTE, 1 - rank, 0, WORLD, requests + 1);
        pid_t child = fork();
        if (child == 0) memset(out, 0, sizes[i]), exit(7);
        while (waitpid(child, &status, 0) < 0) {}
        CHECK_EQ(WEXITSTATUS(status), 7);
        if (i % 2 == rank) pause_ms(10);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        CHECK_FILLED(in, sizes[i], 1 - rank);
    }
    /* A new program inherits none of the library's descriptors. */
    CHECK_EQ(system("! ls -l /proc/self/fd | grep -E ' ([3-9]|[0-9]{2,}) -> (socket|anon_inode|/memfd)'"), 0);
    CHECK(ticks > 0);
}

/* More than 4 GiB, in memory that repeats every 64 MiB and 4 KiB but for the receiver's last part. */
static void huge(void) {
    const size_t period = 64 * MIB + 4 * KIB, bytes = 65 * period + 3;
    unsigned char *data = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    int file = memfd_create("period", MFD_CLOEXEC);
    CHECK(!ftruncate(file, period));
    for (int i = 0; i < 64 + !rank; i++) mmap(data + i * period, period, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED | MAP_POPULATE, file, 0);
    MPI_Status status;
    if (rank == 0) {
        fill(data, period, 1);
        data[bytes - 1] = 99;
        MPI_Send_c(data, bytes, MPI_BYTE, 1, 0, WORLD);
        return;
    }
    MPI_Recv_c(data, bytes, MPI_BYTE, 0, 0, WORLD, &status);
    CHECK_STATUS(status, 0, 0, bytes);
    CHECK_FILLED(data, period, 1);
    CHECK_FILLED(data + 64 * period, period, 1);
    CHECK_EQ(data[bytes - 1], 99);
    int count;
    MPI_Get_count(&status, MPI_BYTE, &count);
    CHECK_EQ(count, MPI_UNDEFINED);
}

/* Every pair talks enough to ask for a ring. The segment's whole size, backed or not, bounds its use. */
static void footprint(void) {
    int *out = malloc(size * sizeof(int)), *in = malloc(size * sizeof(int));
    MPI_Request *requests = malloc(2 * size * sizeof *requests);
    for (int round = 0; round < 20; round++) {
        for (int peer = 0; peer < size; peer++) {
            out[peer] = rank * size + peer + round;
            MPI_Irecv(in + peer, 1, MPI_INT, peer, 0, WORLD, requests + 2 * peer);
            MPI_Isend(out + peer, 1, MPI_INT, peer, 0, WORLD, requests + 2 * peer + 1);
        }
        MPI_Waitall(2 * size, requests, MPI_STATUSES_IGNORE);
        for (int peer = 0; peer < size; peer++) CHECK_EQ(in[peer], peer * size + rank + round);
    }
    long cache = sysconf(_SC_LEVEL2_CACHE_SIZE), mapped = 0;
    long pool = cache < MIB ? 2 * MIB : cache > 4 * MIB ? 8 * MIB : 2 * cache;
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[500], *start, *end;
    while (fgets(line, sizeof line, maps))
        if (strstr(line, "memfd:") && sscanf(line, "%p-%p", (void **)&start, (void **)&end) == 2) mapped += end - start;
    CHECK(mapped > 0 && mapped <= size * (pool + 2 * MIB));
}

/* Most receivers stay away, holding their share of the pool, until the last one has had all its data. */
static void stalled(void) {
    enum { PART = 64 * KIB, PARTS = 40 };
    unsigned char *data = filled(4 * MIB, rank);
    int *pids = malloc(size * sizeof(int)), signal;
    sigset_t go;
    sigemptyset(&go);
    sigaddset(&go, SIGUSR1);
    sigprocmask(SIG_BLOCK, &go, NULL);
    MPI_Allgather(&(int){getpid()}, 1, MPI_INT, pids, 1, MPI_INT, WORLD);
    MPI_Datatype pairs;
    MPI_Type_vector(PART / 2, 2, 4, MPI_BYTE, &pairs);
    MPI_Type_commit(&pairs);
    if (rank == 0) {
        MPI_Request request;
        for (int i = 0; i < (size - 2) * PARTS; i++) MPI_Isend(data, 1, pairs, 2 + i / PARTS, 0, WORLD, &request), MPI_Request_free(&request);
        MPI_Send(data, 4 * MIB, MPI_BYTE, 1, 0, WORLD);
    } else if (rank == 1) {
        MPI_Recv(data, 4 * MIB, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK_FILLED(data, 4 * MIB, 0);
        for (int peer = 2; peer < size; peer++) kill(pids[peer], SIGUSR1);
    } else {
        sigwait(&go, &signal);
        for (int i = 0; i < PARTS; i++) MPI_Recv(data, PART, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
        for (int at = 0; at < PART; at++) CHECK_EQ(data[at], byte_at(at / 2 * 4 + at % 2, 0));
    }
}

static void limit(int resource, rlim_t value) { CHECK(!setrlimit(resource, &(struct rlimit){value, value})); }

static void without_descriptors(void) {
    limit(RLIMIT_NOFILE, 64);
    while (open("/dev/null", O_RDONLY) >= 0) {}
    MPI_Barrier(WORLD);
}

int main(int argc, char **argv) {
#define IS(name) (!strcmp(argv[1], name))
    if (IS("seccomp")) forbid(SYS_process_vm_readv), forbid(SYS_membarrier);
    if (IS("disturbed")) start_ticking();
    if (IS("no_file_size")) limit(RLIMIT_FSIZE, MIB);
    if (IS("no_address_space")) limit(RLIMIT_AS, 48 * MIB);
    MPI_Init(&argc, &argv);
    rank = rank_in(WORLD), size = size_of(WORLD);
    if (IS("flood") || IS("flood_of_isends")) flood(IS("flood_of_isends"));
    else if (IS("behind")) behind();
    else if (IS("idle")) idle();
    else if (IS("overlap")) overlap();
    else if (IS("slow_sender") || IS("seccomp")) slow_sender();
    else if (IS("alltoall")) crowded_alltoall(argc > 2);
    else if (IS("disturbed")) disturbed();
    else if (IS("huge")) huge();
    else if (IS("footprint")) footprint();
    else if (IS("stalled")) stalled();
    else if (IS("no_descriptors")) without_descriptors();
    else FAIL("%s got through MPI_Init", argv[1]);
    return MPI_Finalize();
}
