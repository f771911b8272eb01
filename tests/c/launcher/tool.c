/* A profiling tool, to be preloaded. It reports each MPI_Allreduce. */

#include <mpi.h>
#include <stdio.h>

int MPI_Allreduce(const void *in, void *out, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
    puts("the tool saw MPI_Allreduce");
    return PMPI_Allreduce(in, out, count, type, op, comm);
}
