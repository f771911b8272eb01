/* Rank 1 stops itself. Rank 0 says that it is ready, and waits for it in MPI_Finalize. No message is sent. */

#include "check.h"
#include <signal.h>

int main(void) {
    MPI_Init(NULL, NULL);
    if (rank_in(MPI_COMM_WORLD) == 0) puts("ready");
    if (rank_in(MPI_COMM_WORLD) == 1) raise(SIGSTOP);
    MPI_Finalize();
}
