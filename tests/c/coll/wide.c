/* A few collectives, for a job of very many ranks. */

#include "../check.h"

int main(void) {
    MPI_Init(NULL, NULL);
    int rank = rank_in(MPI_COMM_WORLD), size = size_of(MPI_COMM_WORLD), sum, in[size], out[size];
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK_EQ(sum, size * (size - 1) / 2);
    for (int i = 0; i < size; i++) in[i] = rank * size + i;
    MPI_Alltoall(in, 1, MPI_INT, out, 1, MPI_INT, MPI_COMM_WORLD);
    for (int i = 0; i < size; i++) CHECK_EQ(out[i], i * size + rank);
    MPI_Comm quarter;
    MPI_Comm_split(MPI_COMM_WORLD, rank % 4, -rank, &quarter);
    CHECK_EQ(rank_in(quarter), (size - 1 - rank) / 4);
    for (int round = 0; round < 50; round++) {
        MPI_Allreduce(&round, &sum, 1, MPI_INT, MPI_SUM, quarter);
        CHECK_EQ(sum, round * size_of(quarter));
    }
    return MPI_Finalize();
}
