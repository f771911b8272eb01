/* What programs for MPICH's ABI and for Open MPI's both check. */
#include "check.h"

/* Sends round a ring, to check the sentinels for ranks and tags, and the status. `no_rank` is a sentinel in the
 * standard ABI and none in this one. */
static inline void check_sentinels_and_statuses(int no_rank) {
    int rank = rank_in(MPI_COMM_WORLD), size = size_of(MPI_COMM_WORLD), data[3] = {rank, 1, 2}, got[4], count;
    MPI_Status statuses[2];
    MPI_Request requests[2];
    MPI_Irecv(got, 4, MPI_INT, MPI_PROC_NULL, 5, MPI_COMM_WORLD, &requests[0]);
    MPI_Irecv(got, 4, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &requests[1]);
    CHECK(MPI_Request_f2c(MPI_Request_c2f(requests[1])) == requests[1]);
    CHECK_CLASS(MPI_Send(data, 3, MPI_INT, no_rank, 0, MPI_COMM_WORLD), MPI_ERR_RANK);
    CHECK_CLASS(MPI_Send(data, 3, MPI_INT, 0, -2, MPI_COMM_WORLD), MPI_ERR_TAG);
    CHECK_OK(MPI_Send(data, 3, MPI_INT, (rank + 1) % size, 9, MPI_COMM_WORLD));
    CHECK_OK(MPI_Waitall(2, requests, statuses));
    CHECK(requests[0] == MPI_REQUEST_NULL && requests[1] == MPI_REQUEST_NULL);
    CHECK(statuses[0].MPI_SOURCE == MPI_PROC_NULL && statuses[0].MPI_TAG == MPI_ANY_TAG);
    CHECK(statuses[1].MPI_SOURCE == (rank + size - 1) % size && statuses[1].MPI_TAG == 9);

    MPI_Fint fortran[MPI_F_STATUS_SIZE];
    CHECK_OK(MPI_Status_c2f(&statuses[1], fortran));
    CHECK_EQ(fortran[MPI_F_TAG], 9);
    CHECK_OK(MPI_Status_f2c(fortran, &statuses[0]));
    MPI_Get_count(&statuses[0], MPI_INT, &count);
    CHECK_EQ(count, 3);
    CHECK(MPI_F_STATUS_IGNORE != fortran && MPI_F_STATUSES_IGNORE != fortran);
}
