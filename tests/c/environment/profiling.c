/* A tool that defines an MPI_ name sees the program's calls, and none of the library's own. */
#include "check.h"

static int barriers;

int MPI_Barrier(MPI_Comm comm) {
    barriers++;
    return PMPI_Barrier(comm);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    CHECK_OK(MPI_Barrier(MPI_COMM_WORLD));
    MPI_Finalize();
    CHECK_EQ(barriers, 1);
    return 0;
}
