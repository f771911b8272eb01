/* Rank 0 lists the TCP sockets that listen on its host while all ranks are in MPI. */

#include "check.h"

int main(void) {
    MPI_Init(NULL, NULL);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank_in(MPI_COMM_WORLD) == 0) CHECK_EQ(system("ss --no-header --listening --tcp --numeric"), 0);
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
