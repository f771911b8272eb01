/* A profiling tool that knows only the C interface. It prints how often it saw two functions. */

#include <mpi.h>
#include <stdio.h>

static int sends, sizes;

int MPI_Send(const void *buffer, int count, MPI_Datatype datatype, int destination, int tag, MPI_Comm comm) {
    sends += datatype == MPI_INTEGER && comm == MPI_COMM_WORLD;
    return PMPI_Send(buffer, count, datatype, destination, tag, comm);
}

int MPI_Comm_size(MPI_Comm comm, int *size) {
    sizes++;
    return PMPI_Comm_size(comm, size);
}

int MPI_Finalize(void) {
    printf("MPI_Send %d, MPI_Comm_size %d\n", sends, sizes);
    return PMPI_Finalize();
}
