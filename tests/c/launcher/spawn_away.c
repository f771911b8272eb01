/* Spawns one copy of itself with its own arguments, on the next free slot, and prints where that has run. */

#include "check.h"

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm other;
    char host[MPI_MAX_PROCESSOR_NAME] = "";
    int length;
    MPI_Comm_get_parent(&other);
    if (other == MPI_COMM_NULL) {
        MPI_Comm_spawn(argv[0], argv + 1, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other, MPI_ERRCODES_IGNORE);
        MPI_Recv(host, sizeof host, MPI_CHAR, 0, 0, other, MPI_STATUS_IGNORE);
        printf("spawned on %s\n", host);
    } else {
        MPI_Get_processor_name(host, &length);
        MPI_Send(host, length, MPI_CHAR, 0, 0, other);
    }
    MPI_Comm_disconnect(&other);
    MPI_Finalize();
}
