/* Programs that hang. With a second argument, each is its right twin. */
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD
/* Longer than it takes to find a deadlock. */
#define LONG_PAUSE 4

static int rank, size, right, value;

static void receive(int from, int tag) { MPI_Recv(&value, 1, MPI_INT, from, tag, WORLD, MPI_STATUS_IGNORE); }
static void send(int to, int tag) { MPI_Send(&rank, 1, MPI_INT, to, tag, WORLD); }

static void ring(void) {
    if (right) send((rank + 1) % size, 5);
    receive((rank + size - 1) % size, 5);
    if (!right) send((rank + 1) % size, 5);
}

static void tags(void) {
    if (rank == 0) send(1, 7);
    if (rank == 1) receive(0, right ? 7 : 8);
}

static void synchronous(void) {
    if (right && rank == 1) receive(0, 3);
    MPI_Ssend(&rank, 1, MPI_INT, !rank, 3, WORLD);
    if (!right || rank == 0) receive(!rank, 3);
}

static void missing_after(int barriers) {
    for (int i = 0; i < barriers; i++) MPI_Barrier(WORLD);
    if (rank == 1 && !right) MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
}

static void slow(void) {
    if (rank == 0) {
        sleep(LONG_PAUSE);
        send(1, 0);
    }
    if (rank == 1) receive(0, 0);
}

/* Rank 1 is stopped inside a receive whose message then comes, and all the others wait for it. */
static void stopped(void) {
    int pid = getpid();
    MPI_Bcast(&pid, 1, MPI_INT, 1, WORLD);
    if (rank == 0) {
        sleep(2);
        kill(pid, SIGSTOP);
        if (fork() == 0) {
            sleep(LONG_PAUSE);
            _exit(kill(pid, SIGCONT));
        }
        send(1, 0);
    }
    if (rank == 1) receive(0, 0);
    MPI_Barrier(WORLD);
}

static void *send_late(void *unused) {
    sleep(LONG_PAUSE);
    send(!rank, 0);
    return unused;
}

static void *receive_in_vain(void *unused) {
    int ignored;
    MPI_Recv(&ignored, 1, MPI_INT, !rank, 9, WORLD, MPI_STATUS_IGNORE);
    return unused;
}

static void threads(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, right ? send_late : receive_in_vain, NULL);
    receive(!rank, 0);
    pthread_join(thread, NULL);
}

static MPI_Request generalised;
static void complete(int number) { (void)number, MPI_Grequest_complete(generalised); }
static int query(void *state, MPI_Status *status) { return (void)state, (void)status, MPI_SUCCESS; }
static int release(void *state) { return (void)state, MPI_SUCCESS; }
static int cancel(void *state, int done) { return (void)state, (void)done, MPI_SUCCESS; }

static void timer(void) {
    MPI_Grequest_start(query, release, cancel, NULL, &generalised);
    MPI_Request request = generalised;
    signal(SIGALRM, complete);
    alarm(LONG_PAUSE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* No verdict is possible: one rank waits, one polls, and one computes. */
static void mixed(void) {
    MPI_Barrier(WORLD);
    if (rank == 0) {
        puts("ready");
        receive(1, 4);
    }
    for (int found = 0; rank == 1 && !found; usleep(500)) MPI_Iprobe(2, 6, WORLD, &found, MPI_STATUS_IGNORE);
    pause();
}

int main(int argc, char **argv) {
    int provided, threaded = !strcmp(argv[1], "threads");
    MPI_Init_thread(&argc, &argv, threaded ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    right = argc > 2;
    if (threaded) threads();
    else if (!strcmp(argv[1], "ring")) ring();
    else if (!strcmp(argv[1], "tags")) tags();
    else if (!strcmp(argv[1], "synchronous")) synchronous();
    else if (!strcmp(argv[1], "barrier")) missing_after(0);
    else if (!strcmp(argv[1], "direct_barrier")) missing_after(100);
    else if (!strcmp(argv[1], "slow")) slow();
    else if (!strcmp(argv[1], "stopped")) stopped();
    else if (!strcmp(argv[1], "timer")) timer();
    else if (!strcmp(argv[1], "mixed")) mixed();
    else return 2;
    return MPI_Finalize();
}
