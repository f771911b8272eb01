/* What differs most in MPICH's ABI: sentinels, the status, and data symbols. It is built with MPICH's mpi.h. */
#include "foreign.h"

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    return_errors();
    check_sentinels_and_statuses(-4);

    int size = size_of(MPI_COMM_WORLD), data[3] = {rank_in(MPI_COMM_WORLD), 1, 2}, count;
    MPI_Status statuses[2];
    MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    CHECK_OK(MPI_Allreduce(MPI_IN_PLACE, data, 3, MPI_INT, MPI_MAX, MPI_COMM_WORLD));
    CHECK_EQ(data[0], size - 1);
    CHECK(MPI_UNWEIGHTED && MPI_WEIGHTS_EMPTY && MPI_UNWEIGHTED != MPI_WEIGHTS_EMPTY);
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
