/* Checks that the ranks that share memory are those with one host name, and that every pair can talk. Rank 0 prints
 * the number of hosts and of ranks, the last rank's MPI_APPNUM, and MPI_UNIVERSE_SIZE. */

#include "check.h"

static int attribute(int key) {
    int *value, found;
    MPI_Comm_get_attr(MPI_COMM_WORLD, key, &value, &found);
    CHECK(found);
    return *value;
}

int main(void) {
    MPI_Init(NULL, NULL);
    int rank = rank_in(MPI_COMM_WORLD), size = size_of(MPI_COMM_WORLD), length, neighbours = 0;
    char names[size][MPI_MAX_PROCESSOR_NAME];
    MPI_Get_processor_name(names[rank], &length);
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_CHAR, names, MPI_MAX_PROCESSOR_NAME, MPI_CHAR, MPI_COMM_WORLD);
    for (int other = 0; other < size; other++) neighbours += strcmp(names[other], names[rank]) == 0;
    MPI_Comm host;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    CHECK_EQ(size_of(host), neighbours);

    int heard[size];
    MPI_Request requests[size][2];
    for (int other = 0; other < size; other++) {
        MPI_Irecv(&heard[other], 1, MPI_INT, other, 0, MPI_COMM_WORLD, &requests[other][0]);
        MPI_Isend(&rank, 1, MPI_INT, other, 0, MPI_COMM_WORLD, &requests[other][1]);
    }
    MPI_Waitall(2 * size, requests[0], MPI_STATUSES_IGNORE);
    for (int other = 0; other < size; other++) CHECK_EQ(heard[other], other);

    int hosts = rank_in(host) == 0, appnum = attribute(MPI_APPNUM);
    MPI_Allreduce(MPI_IN_PLACE, &hosts, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Bcast(&appnum, 1, MPI_INT, size - 1, MPI_COMM_WORLD);
    if (rank == 0) printf("hosts %d ranks %d appnum %d universe %d\n", hosts, size, appnum, attribute(MPI_UNIVERSE_SIZE));
    MPI_Comm_free(&host);
    MPI_Finalize();
}
