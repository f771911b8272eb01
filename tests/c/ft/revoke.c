/* Revocation, with no rank dying. It needs three ranks or more, and works with or without --with-ft. */

#include "ft.h"

#define REVOKED MPIX_ERR_REVOKED

static int data[LONG];

/* The last rank revokes once the others have begun operations that nobody will match. */
static void interrupts_what_is_under_way(void) {
    MPI_Comm comm = duplicate(MPI_COMM_WORLD), other;
    MPI_Request requests[6];
    MPI_Status statuses[6];
    MPI_Message message;
    MPI_Group all;
    int last = size - 1, values[4], flag;
    /* Enough of them for shared memory to take over. */
    for (int round = 0; round < 60; round++) CHECK_OK(MPI_Barrier(comm));
    if (rank == last) {
        CHECK_OK(MPI_Mprobe(0, 2, comm, &message, MPI_STATUS_IGNORE));
        CHECK_OK(MPI_Barrier(MPI_COMM_WORLD));
        CHECK_OK(MPIX_Comm_is_revoked(comm, &flag));
        CHECK(!flag);
        CHECK_OK(MPIX_Comm_revoke(comm));
        CHECK_OK(MPI_Barrier(MPI_COMM_WORLD));
        CHECK_EQ(MPI_Mrecv(data, LONG, MPI_INT, &message, MPI_STATUS_IGNORE), REVOKED);
    } else {
        MPI_Irecv(&values[0], 1, MPI_INT, last, 0, comm, &requests[0]);
        MPI_Irecv(&values[1], 1, MPI_INT, MPI_ANY_SOURCE, 0, comm, &requests[1]);
        MPI_Issend(data, 1, MPI_INT, last, 1, comm, &requests[2]);
        MPI_Isend(data, LONG, MPI_INT, last, 2, comm, &requests[3]);
        MPI_Ibarrier(comm, &requests[4]);
        MPI_Precv_init(&values[2], 2, 1, MPI_INT, last, 3, comm, MPI_INFO_NULL, &requests[5]);
        MPI_Start(&requests[5]);
        CHECK_OK(MPI_Barrier(MPI_COMM_WORLD));
        CHECK_EQ(rank % 2 ? MPI_Probe(last, 0, comm, MPI_STATUS_IGNORE) : MPI_Barrier(comm), REVOKED);
        CHECK_EQ(MPI_Waitall(6, requests, statuses), MPI_ERR_IN_STATUS);
        /* A send that a probe has matched may still succeed. */
        if (rank == 0 && statuses[3].MPI_ERROR == MPI_SUCCESS) statuses[3].MPI_ERROR = REVOKED;
        for (int at = 0; at < 6; at++) CHECK_EQ(statuses[at].MPI_ERROR, REVOKED);
        MPI_Request_free(&requests[5]);
        CHECK_OK(MPI_Barrier(MPI_COMM_WORLD));
    }
    CHECK_OK(MPIX_Comm_is_revoked(comm, &flag));
    CHECK(flag);
    CHECK_EQ(MPI_Send(data, 1, MPI_INT, 0, 0, comm), REVOKED);
    CHECK_EQ(MPI_Recv(data, 1, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE), REVOKED);
    CHECK_EQ(MPI_Send(data, 1, MPI_INT, MPI_PROC_NULL, 0, comm), REVOKED);
    CHECK_EQ(MPI_Recv(data, 1, MPI_INT, MPI_PROC_NULL, 0, comm, MPI_STATUS_IGNORE), REVOKED);
    CHECK_EQ(MPI_Probe(MPI_PROC_NULL, 0, comm, MPI_STATUS_IGNORE), REVOKED);
    CHECK_EQ(MPI_Bcast(data, 1, MPI_INT, 0, comm), REVOKED);
    CHECK_EQ(MPI_Comm_dup(comm, &other), REVOKED);
    CHECK(other == MPI_COMM_NULL);
    MPI_Comm_group(comm, &all);
    CHECK_EQ(MPI_Comm_create_group(comm, all, 0, &other), REVOKED);
    MPI_Group_free(&all);
    other = shrink_to(comm, size);
    CHECK_OK(MPIX_Comm_is_revoked(other, &flag));
    CHECK(!flag);
    CHECK_OK(MPI_Comm_free(&comm));
    CHECK_OK(MPI_Comm_free(&other));
}

/* The notice may come before a rank has made the communicator. */
static void overtakes_the_constructor(void) {
    for (int round = 0; round < 20; round++) {
        MPI_Comm comm;
        CHECK_OK(MPI_Comm_split(MPI_COMM_WORLD, 0, rank, &comm));
        if (rank == round % size) MPIX_Comm_revoke(comm);
        CHECK_EQ(MPI_Recv(data, 1, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE), REVOKED);
        MPI_Comm_free(&comm);
    }
}

static void reaches_both_groups_and_a_lone_rank(void) {
    MPI_Comm both = evens_and_odds(), alone = duplicate(MPI_COMM_SELF), copy;
    if (rank == 0) MPIX_Comm_revoke(both);
    CHECK_EQ(MPI_Barrier(both), REVOKED);
    MPIX_Comm_revoke(alone);
    CHECK_EQ(MPI_Barrier(alone), REVOKED);
    CHECK_EQ(MPI_Comm_dup(alone, &copy), REVOKED);
    MPI_Comm_free(&both);
    MPI_Comm_free(&alone);
}

int main(int argc, char **argv) {
    start();
#ifdef MPIX_FT
    int *tolerant, found;
    CHECK_OK(MPI_Comm_get_attr(MPI_COMM_WORLD, MPIX_FT, &tolerant, &found));
    CHECK(found && *tolerant == (argc > 1 && strcmp(argv[1], "ulfm") == 0));
#else
    (void)argc, (void)argv;
#endif
    interrupts_what_is_under_way();
    overtakes_the_constructor();
    reaches_both_groups_and_a_lone_rank();
    return finish();
}
