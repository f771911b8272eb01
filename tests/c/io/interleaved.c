/* The ranks take turns by the double through 6 MiB, with gaps in memory too. */

#include "files.h"

int main(int argc, char **argv) {
    start(argc, argv);
    int each = (6 << 20) / sizeof(double) / ranks;
    double *values = calloc(2 * each, sizeof(double)), *all = calloc(each * ranks, sizeof(double));
    MPI_Datatype spaced = every(1, 2, MPI_DOUBLE);
    MPI_File file = open_file("interleaved", NEW_FILE);
    view(file, rank * sizeof(double), MPI_DOUBLE, every(1, ranks, MPI_DOUBLE));
    for (int i = 0; i < each; i++) values[2 * i] = i * ranks + rank;
    CHECK_OK(MPI_File_write_all(file, values, each, spaced, MPI_STATUS_IGNORE));
    CHECK_EQ(contents("interleaved", all, 6 << 20), each * ranks * sizeof(double));
    for (int i = 0; i < each * ranks; i++) CHECK(all[i] == i);
    for (int alone = 0; alone < 2; alone++) {
        memset(values, 0, 2 * each * sizeof(double));
        CHECK_OK((alone ? MPI_File_read_at : MPI_File_read_at_all)(file, 0, values, each, spaced, MPI_STATUS_IGNORE));
        for (int i = 0; i < each; i++) CHECK(values[2 * i] == i * ranks + rank && values[2 * i + 1] == 0);
    }
    CHECK_OK(MPI_File_close(&file));

    /* The kernel counts this process's calls, those on sockets and libraries included. */
    long reads, writes;
    FILE *counts = fopen("/proc/self/io", "r");
    CHECK(counts && fscanf(counts, "rchar: %*d wchar: %*d syscr: %ld syscw: %ld", &reads, &writes) == 2);
    if (reads + writes > each / 20) FAIL("%ld reads and %ld writes for %d pieces", reads, writes, each);
    MPI_Finalize();
}
