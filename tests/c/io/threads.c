/* Threads move the shared pointer by different amounts at once, while a window is served too. */

#include <pthread.h>

#include "files.h"

enum { THREADS = 3, RECORDS = 100, PER_RANK = RECORDS * THREADS * (THREADS + 1) / 2 };

static MPI_File file;

/* A record of n bytes holds the value n in each. */
static void *write_records(void *length) {
    char record[THREADS], n = *(char *)length;
    memset(record, n, sizeof record);
    for (int i = 0; i < RECORDS; i++) CHECK_OK(MPI_File_write_shared(file, record, n, MPI_CHAR, MPI_STATUS_IGNORE));
    return NULL;
}

int main(int argc, char **argv) {
    int provided, one = 1, sum = 0, records[THREADS + 1] = {0};
    char lengths[THREADS];
    pthread_t threads[THREADS];
    MPI_Win win;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    rank = rank_in(MPI_COMM_WORLD);
    ranks = size_of(MPI_COMM_WORLD);
    CHECK(argc > 1 && chdir(argv[1]) == 0);
    file = open_file("log", NEW_FILE);
    CHECK_OK(MPI_Win_create(&sum, sizeof sum, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win));

    for (int i = 0; i < THREADS; i++) {
        lengths[i] = i + 1;
        CHECK_EQ(pthread_create(&threads[i], NULL, write_records, &lengths[i]), 0);
    }
    for (int i = 0; i < RECORDS; i++) {
        CHECK_OK(MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win));
        CHECK_OK(MPI_Accumulate(&one, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, win));
        CHECK_OK(MPI_Win_unlock(0, win));
    }
    CHECK_OK(MPI_Win_free(&win));
    CHECK_EQ(sum, rank == 0 ? RECORDS * ranks : 0);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);

    char all[PER_RANK * ranks + 1];
    CHECK_EQ(contents("log", all, sizeof all), PER_RANK * ranks);
    for (int at = 0; at < PER_RANK * ranks; at += all[at]) {
        int n = all[at];
        CHECK(n >= 1 && n <= THREADS && at + n <= PER_RANK * ranks);
        for (int i = 0; i < n; i++) CHECK_EQ(all[at + i], n);
        records[n]++;
    }
    for (int n = 1; n <= THREADS; n++) CHECK_EQ(records[n], RECORDS * ranks);
    CHECK_OK(MPI_File_close(&file));
    MPI_Finalize();
}
