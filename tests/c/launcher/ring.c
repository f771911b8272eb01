/* Passes a token round the ranks and sums their numbers; rank 0 prints the result. Given a file's name,
 * each rank says that it is ready after MPI_Init, and waits until the file exists. */

#include "check.h"
#include <unistd.h>

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD), size = size_of(MPI_COMM_WORLD), before = (rank + size - 1) % size;
    if (argc > 1) {
        puts("ready");
        while (access(argv[1], F_OK) != 0) usleep(10000);
    }
    int token = -1, sum = -1;
    MPI_Sendrecv(&rank, 1, MPI_INT, (rank + 1) % size, 0, &token, 1, MPI_INT, before, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    CHECK_EQ(token, before);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) printf("%d ranks sum to %d\n", size, sum);
    MPI_Finalize();
    return 0;
}
