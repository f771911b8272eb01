/* Rank 0 prints how many ranks have libfabric in their memory once they have talked. */

#include "check.h"

int main(void) {
    MPI_Init(NULL, NULL);
    MPI_Barrier(MPI_COMM_WORLD);
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[4096];
    int loaded = 0, ranks;
    while (fgets(line, sizeof line, maps)) loaded |= strstr(line, "/libfabric.so") != NULL;
    fclose(maps);
    MPI_Reduce(&loaded, &ranks, 1, MPI_INT, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank_in(MPI_COMM_WORLD) == 0) printf("%d ranks have loaded libfabric\n", ranks);
    return MPI_Finalize();
}
