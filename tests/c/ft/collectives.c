/* Each collective and constructor, waiting for a rank that dies instead of calling it. Nobody revokes.
   The arguments are the number of calls that warm a communicator up, after which it uses shared memory, and the
   blocking call to begin with. */

#include "ft.h"

#define FAILED MPIX_ERR_PROC_FAILED
#define EACH 40000

enum { BLOCKING = 12, IMMEDIATE = 4, MOST_RANKS = 10 };

static int in[MOST_RANKS * EACH], out[MOST_RANKS * EACH];

static int blocking(int which, int root, MPI_Comm comm) {
    int counts[MOST_RANKS], starts[MOST_RANKS], periodic = 1;
    MPI_Comm made;
    for (int at = 0; at < size; at++) counts[at] = EACH, starts[at] = at * EACH;
    switch (which) {
    case 0: return MPI_Barrier(comm);
    case 1: return MPI_Bcast(out, EACH, MPI_INT, root, comm);
    case 2: return MPI_Allreduce(in, out, 1, MPI_INT, MPI_SUM, comm);
    case 3: return MPI_Allreduce(in, out, 8 * EACH, MPI_INT, MPI_SUM, comm);
    case 4: return MPI_Allgather(in, EACH, MPI_INT, out, EACH, MPI_INT, comm);
    case 5: return MPI_Allgatherv(in, EACH, MPI_INT, out, counts, starts, MPI_INT, comm);
    case 6: return MPI_Alltoall(in, EACH, MPI_INT, out, EACH, MPI_INT, comm);
    case 7: return MPI_Reduce_scatter(in, out, counts, MPI_INT, MPI_SUM, comm);
    case 8: return MPI_Scatter(in, EACH, MPI_INT, out, EACH, MPI_INT, root, comm);
    case 9: return MPI_Comm_dup(comm, &made);
    case 10: return MPI_Comm_split(comm, 0, 0, &made);
    default: return MPI_Cart_create(comm, 1, &size, &periodic, 0, &made);
    }
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    start();
    int warm_up = atoi(argv[1]), first = atoi(argv[2]), victim = size - 1, sums[2];
    MPI_Comm comms[BLOCKING], spare = duplicate(MPI_COMM_WORLD), both = evens_and_odds(), copy, sound;
    MPI_Request requests[IMMEDIATE];
    MPI_Status statuses[IMMEDIATE];
    CHECK_OK(MPI_Comm_split(MPI_COMM_WORLD, rank == victim, rank, &sound));
    for (int which = 0; which < BLOCKING; which++) {
        comms[which] = duplicate(MPI_COMM_WORLD);
        for (int call = 0; call < (which == first || which == 0 ? warm_up : 0); call++) MPI_Barrier(comms[which]);
    }
    CHECK_OK(MPI_Allreduce_init(&rank, &sums[0], 1, MPI_INT, MPI_SUM, spare, MPI_INFO_NULL, &requests[0]));
    meet(MPI_COMM_WORLD);
    if (rank == victim) usleep(20000);
    die_if(rank == victim);

    CHECK_OK(MPI_Start(&requests[0]));
    CHECK_OK(MPI_Iallreduce(&rank, &sums[1], 1, MPI_INT, MPI_SUM, spare, &requests[1]));
    CHECK_OK(MPI_Ibarrier(both, &requests[2]));
    CHECK_OK(MPI_Comm_idup(spare, &copy, &requests[3]));
    /* Only the first is under way when the rank dies. */
    for (int turn = 0; turn < BLOCKING; turn++) {
        int which = (first + turn) % BLOCKING;
        CHECK_ERROR(blocking(which, victim, comms[which]), FAILED, "is lost");
        CHECK_EQ(count_failed(comms[which]), 1);
    }
    CHECK_EQ(MPI_Waitall(IMMEDIATE, requests, statuses), MPI_ERR_IN_STATUS);
    for (int at = 0; at < IMMEDIATE; at++) CHECK_EQ(statuses[at].MPI_ERROR, FAILED);
    MPI_Request_free(&requests[0]);

    /* A rank is not kept waiting by survivors that have seen the failure, and have gone on to something else. */
    if (rank == 0) CHECK_EQ(MPI_Allreduce(in, out, 8 * EACH, MPI_INT, MPI_SUM, MPI_COMM_WORLD), FAILED);
    CHECK_OK(MPI_Barrier(sound));
    for (int which = 0; which < BLOCKING; which++) CHECK_OK(MPI_Comm_free(&comms[which]));
    shrink_to(MPI_COMM_WORLD, size - 1);
    return finish();
}
