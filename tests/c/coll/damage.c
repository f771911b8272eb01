/* Flips a bit of a broadcast while it lies in shared memory. Needs two ranks and checksums. */

#define _GNU_SOURCE
#include "damage.h"
#include "forms.h"

int main(void) {
    MPI_Init(NULL, NULL);
    return_errors();
    use(MPI_COMM_WORLD, 0);
    warm_up(comm);
    static char data[10000];
    for (int length = 100; length <= 10000; length *= 100) {
        for (int i = 0; i < length; i++) data[i] = rank ? 0 : (char)(i * i + length);
        if (rank == 0) {
            CHECK_OK(MPI_Bcast(data, length, MPI_CHAR, 0, comm));
            CHECK_EQ(damage(data, (size_t)length), 1);
            MPI_Send(NULL, 0, MPI_INT, 1, 0, comm);
        } else {
            MPI_Recv(NULL, 0, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE);
            CHECK_ERROR(MPI_Bcast(data, length, MPI_CHAR, 0, comm), MPI_ERR_OTHER, "checksum mismatch");
        }
        CHECK_OK(MPI_Barrier(comm));
    }
    return MPI_Finalize();
}
