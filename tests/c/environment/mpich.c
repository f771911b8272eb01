/* What differs most in MPICH's ABI: sentinels, the status, and data symbols. It is built with MPICH's mpi.h. */
#include "check.h"

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    return_errors();
    int rank = rank_in(MPI_COMM_WORLD), size = size_of(MPI_COMM_WORLD), data[3] = {rank, 1, 2}, got[4], count;
    MPI_Status statuses[2];
    MPI_Request requests[2];
    MPI_Irecv(got, 4, MPI_INT, MPI_PROC_NULL, 5, MPI_COMM_WORLD, &requests[0]);
    MPI_Irecv(got, 4, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &requests[1]);
    CHECK_CLASS(MPI_Send(data, 3, MPI_INT, -4, 0, MPI_COMM_WORLD), MPI_ERR_RANK);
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

    CHECK_OK(MPI_Allreduce(MPI_IN_PLACE, data, 3, MPI_INT, MPI_MAX, MPI_COMM_WORLD));
    CHECK_EQ(data[0], size - 1);
    CHECK(MPI_UNWEIGHTED && MPI_WEIGHTS_EMPTY && MPI_UNWEIGHTED != MPI_WEIGHTS_EMPTY);
    CHECK(MPI_F_STATUS_IGNORE != fortran && MPI_F_STATUSES_IGNORE != fortran);
    CHECK_CLASS(MPIX_Waitall_enqueue(2, requests, statuses), MPI_ERR_UNSUPPORTED_OPERATION);
    CHECK_OK(MPIX_GPU_query_support(MPIX_GPU_SUPPORT_CUDA, &count));
    CHECK(!count && !MPIX_Query_cuda_support() && !MPIX_Query_hip_support() && !MPIX_Query_ze_support());

    int major, minor;
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    CHECK_OK(MPI_Abi_get_version(&major, &minor));
    CHECK_OK(MPI_Get_library_version(version, &count));
    CHECK(major == -1 && minor == -1 && strncmp(version, "rmpi", 4) == 0);
    return MPI_Finalize();
}
