/* Agreement and shrinking, within one group and between two. Six ranks, of which 0 and then 3 die. */

#include "ft.h"

#define WORLD MPI_COMM_WORLD

/* Each rank clears its own bit. */
static void check_agreement(MPI_Comm comm, int contributors, int expected) {
    MPI_Request request;
    int flags[2] = {~(1 << rank), ~(1 << rank)};
    CHECK_OK(MPIX_Comm_iagree(comm, &flags[0], &request));
    CHECK_EQ(MPIX_Comm_agree(comm, &flags[1]), expected);
    CHECK_EQ(MPI_Wait(&request, MPI_STATUS_IGNORE), expected);
    CHECK(flags[0] == ~contributors && flags[1] == ~contributors);
}

int main(void) {
    start();
    MPI_Comm both = evens_and_odds(), rest, merged;
    MPI_Request request;
    MPI_Group failed;
    int others = rank % 2 ? 025 : 052, count;
    check_agreement(WORLD, 077, MPI_SUCCESS);
    check_agreement(both, others, MPI_SUCCESS);
    meet(WORLD);

    die_if(rank == 0);
    check_agreement(WORLD, 076, MPIX_ERR_PROC_FAILED);
    CHECK_EQ(count_failed(WORLD), 1);
    /* One rank that has not acknowledged the failure fails the call on all. */
    if (rank != 5) MPIX_Comm_failure_ack(WORLD);
    check_agreement(WORLD, 076, MPIX_ERR_PROC_FAILED);
    CHECK_OK(MPIX_Comm_ack_failed(WORLD, size, &count));
    CHECK_EQ(count, 1);
    MPIX_Comm_revoke(WORLD);
    check_agreement(WORLD, 076, MPI_SUCCESS);
    check_agreement(both, others & 076, MPIX_ERR_PROC_FAILED);
    meet(WORLD);

    die_if(rank == 3);
    CHECK_OK(MPIX_Comm_ishrink(WORLD, &rest, &request));
    CHECK_OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    CHECK(size_of(rest) == 4 && rank_in(rest) == rank - 1 - (rank > 3));
    CHECK_OK(MPI_Barrier(rest));
    CHECK_EQ(count_failed(rest), 0);
    CHECK_OK(MPIX_Comm_get_failed(WORLD, &failed));
    CHECK(world_rank(failed, 0) == 0 && world_rank(failed, 1) == 3);
    MPI_Group_free(&failed);
    CHECK_OK(MPIX_Comm_ack_failed(WORLD, 0, &count));
    CHECK_EQ(count, 1);

    CHECK_OK(MPIX_Comm_shrink(both, &rest));
    MPI_Comm_remote_size(rest, &count);
    CHECK(size_of(rest) == 2 && count == 2);
    CHECK_OK(MPI_Intercomm_merge(rest, rank % 2, &merged));
    check_agreement(merged, 066, MPI_SUCCESS);
    return finish();
}
