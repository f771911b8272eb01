/* Every rank takes a message from every other, one pair at a time. Rank 0 prints the most private memory that a rank
 * has mapped since before MPI_Init, touched or not, in KiB. */

#include "p2p/pattern.h"
#include "status.h"

int main(void) {
    static char out[4 * KIB], in[4 * KIB];
    long before = kib_in_status("VmData"), most;
    MPI_Init(NULL, NULL);
    int rank = rank_in(WORLD), size = size_of(WORLD);
    for (int step = 1; step < size; step++) {
        MPI_Sendrecv(out, sizeof out, MPI_BYTE, (rank + step) % size, 0, in, sizeof in, MPI_BYTE,
                     (rank + size - step) % size, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Barrier(WORLD);
    }
    MPI_Reduce(&(long){kib_in_status("VmData") - before}, &most, 1, MPI_LONG, MPI_MAX, 0, WORLD);
    if (rank == 0) printf("%ld\n", most);
    return MPI_Finalize();
}
