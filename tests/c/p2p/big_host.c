/* What matters on a host with many cores. The argument names the case. */

#include "forbid.h"
#include "pattern.h"

static int rank, size;

/* Streams that are long enough for their sender to stop fencing, with sleeps between. membarrier would be fatal. */
static void sleeps(void) {
    filter_call(SYS_membarrier, 0, -1, SECCOMP_RET_KILL_PROCESS);
    for (int i = 0; i < 20000; i++) {
        int value = i;
        if (rank == 1 && i % 1000 == 0) usleep(20000);
        if (rank == 1) MPI_Send(&value, 1, MPI_INT, 0, 0, WORLD);
        else MPI_Recv(&value, 1, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK_EQ(value, i);
    }
}

/* Ten ranks at a time send to rank 0, which has rings for twenty. Every eighth message goes through the pool. */
static void turns(void) {
    enum { SENDERS = 10, MESSAGES = 600, LONGEST = 1500 };
    int groups = (size - 1) / SENDERS, body[LONGEST], count, *next = calloc(size, sizeof *next);
    for (int turn = 0; turn < 2 * groups; turn++) {
        MPI_Barrier(WORLD);
        for (int i = 0; rank > 0 && (rank - 1) / SENDERS == turn % groups && i < MESSAGES; i++) {
            count = i % 8 ? 1 : LONGEST;
            body[0] = body[count - 1] = next[rank]++;
            MPI_Send(body, count, MPI_INT, 0, 0, WORLD);
        }
        for (int i = 0; rank == 0 && i < SENDERS * MESSAGES; i++) {
            MPI_Status status;
            MPI_Recv(body, LONGEST, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &status);
            MPI_Get_count(&status, MPI_INT, &count);
            CHECK_EQ(body[0], next[status.MPI_SOURCE]++);
            CHECK_EQ(body[count - 1], body[0]);
        }
    }
    free(next);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    rank = rank_in(WORLD), size = size_of(WORLD);
    if (!strcmp(argv[1], "sleeps")) sleeps();
    else turns();
    return MPI_Finalize();
}
