/* Sums the ranks' numbers; rank 0 prints the result, and the first word of the library's version. Given a command,
 * the ranks also spawn two copies of it. It builds with any MPI's header, and as a library to be loaded late. */

#include <mpi.h>
#include <stdio.h>
#include <string.h>

int identify(char *command) {
    static char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int rank, size, sum, length;
    MPI_Comm parents, children;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Get_library_version(version, &length);
    if (rank == 0) printf("%d ranks sum to %d on %s\n", size, sum, strtok(version, " "));
    MPI_Comm_get_parent(&parents);
    if (parents != MPI_COMM_NULL) MPI_Comm_disconnect(&parents);
    if (command) {
        MPI_Comm_spawn(command, MPI_ARGV_NULL, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &children, MPI_ERRCODES_IGNORE);
        MPI_Comm_disconnect(&children);
    }
    return MPI_Finalize();
}

int main(int argc, char **argv) { return identify(argc > 1 ? argv[1] : NULL); }
