/* usage: sieving DIRECTORY race|hints|no_locks|late_no_locks|no_reads|program_lock|write_only
   Strided writes rewrite their gaps, and must lose nothing that others write there. */

#define _GNU_SOURCE
#include "files.h"
#include "forbid.h"

/* A row has a field for each of four ranks, and one that nobody writes. */
enum { ROWS = 2000, FIELDS = 5, ROUNDS = 60 };
static int mine[ROWS], found[ROWS][FIELDS];

static long writes_so_far(void) {
    long writes;
    FILE *counts = fopen("/proc/self/io", "r");
    CHECK(counts && fscanf(counts, "rchar: %*d wchar: %*d syscr: %*d syscw: %ld", &writes) == 1);
    fclose(counts);
    return writes;
}

static MPI_File open_column(MPI_Comm comm, int mode) {
    MPI_File file;
    CHECK_OK(MPI_File_open(comm, "table", MPI_MODE_CREATE | mode, MPI_INFO_NULL, &file));
    view(file, rank * sizeof(int), MPI_INT, every(1, FIELDS, MPI_INT));
    return file;
}

static int value(int round, int row, int writer) { return (round * ROWS + row) * FIELDS + writer + 1; }

static void fill(int round) {
    for (int row = 0; row < ROWS; row++) mine[row] = value(round, row, rank);
}

static void check_table(int round) {
    CHECK_EQ(contents("table", found, sizeof found), ((ROWS - 1) * FIELDS + ranks) * sizeof(int));
    for (int row = 0; row < ROWS; row++)
        for (int field = 0; field < FIELDS; field++)
            CHECK_EQ(found[row][field], field < ranks ? value(round, row, field) : 0);
}

/* Returns the system calls that the write took. */
static long write_column(MPI_File file, int round) {
    fill(round);
    long before = writes_so_far();
    CHECK_OK(MPI_File_write_at(file, 0, mine, ROWS, MPI_INT, MPI_STATUS_IGNORE));
    return writes_so_far() - before;
}

/* Through handles of their own, rank 0 sieves over and over, while rank 1 writes one value at a time, and ranks 2 and 3
   write together. Those two take turns at sieving, writing piece by piece, and not aggregating. */
static void race(void) {
    MPI_Comm team;
    MPI_Comm_split(MPI_COMM_WORLD, rank < 2 ? rank : 2, 0, &team);
    MPI_File file = open_column(team, MPI_MODE_RDWR);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Request others;
        hint(file, "romio_ds_write", rank > 1 && round % 2 ? "disable" : "automatic");
        hint(file, "collective_buffering", round % 4 < 2 ? "true" : "false");
        fill(round);
        for (int row = 0; rank == 1 && row < ROWS; row++)
            CHECK_OK(MPI_File_write_at(file, row, mine + row, 1, MPI_INT, MPI_STATUS_IGNORE));
        if (rank > 1) CHECK_OK(MPI_File_write_at_all(file, 0, mine, ROWS, MPI_INT, MPI_STATUS_IGNORE));
        MPI_Ibarrier(MPI_COMM_WORLD, &others);
        for (int done = 0; !done; MPI_Test(&others, &done, MPI_STATUS_IGNORE))
            if (rank == 0) CHECK(write_column(file, round) < 5);
        check_table(round);
    }
    CHECK_OK(MPI_File_close(&file));
    MPI_Comm_free(&team);
}

static void check_hint(MPI_File file, const char *key, const char *wanted) {
    MPI_Info info;
    char text[32];
    int flag;
    MPI_File_get_info(file, &info);
    MPI_Info_get_string(info, key, &(int){sizeof text}, text, &flag);
    CHECK(flag);
    CHECK_STR(text, wanted);
    MPI_Info_free(&info);
}

static void hints(MPI_File file) {
    check_hint(file, "romio_ds_read", "automatic");
    CHECK_EQ(write_column(file, 0), 1);
    hint(file, "ind_wr_buffer_size", "4000");
    CHECK_EQ(write_column(file, 1), sizeof found / 4000);
    check_table(1);
    hint(file, "romio_ds_write", " Disable");
    hint(file, "romio_ds_write", "perhaps");
    check_hint(file, "romio_ds_write", "disable");
    CHECK_EQ(write_column(file, 2), ROWS);
    check_table(2);

    /* The end of the file cuts a sieved read inside a value. */
    CHECK_OK(MPI_File_set_size(file, 1000 * sizeof *found + sizeof(int) + 2));
    for (int way = 0; way < 3; way++) {
        MPI_Status status;
        hint(file, way < 2 ? "ind_rd_buffer_size" : "romio_ds_read", (const char *[]){"99999", "130", "disable"}[way]);
        memset(mine, 0, sizeof mine);
        CHECK_OK(MPI_File_read_at(file, 0, mine, ROWS, MPI_INT, &status));
        CHECK_EQ(count_of(&status, MPI_BYTE), 1000 * sizeof(int) + (rank == 0 ? 4 : rank == 1 ? 2 : 0));
        for (int row = 0; row < ROWS; row++) CHECK(row == 1000 || mine[row] == (row < 1000 ? value(2, row, rank) : 0));
    }
}

#define IS(name) (strcmp(argv[2], name) == 0)

int main(int argc, char **argv) {
    start(argc, argv);
    CHECK_EQ(ranks, FIELDS - 1);
    if (IS("race")) race();
    /* One rank without locks is enough to keep all from sieving. */
    if (IS("no_locks") && rank == 1) forbid_some(SYS_fcntl, F_OFD_GETLK, F_OFD_SETLKW, ENOLCK);
    MPI_File file = open_column(MPI_COMM_WORLD, IS("write_only") ? MPI_MODE_WRONLY : MPI_MODE_RDWR);
    if (IS("late_no_locks")) forbid_some(SYS_fcntl, F_OFD_GETLK, F_OFD_SETLKW, ENOLCK);
    if (IS("no_reads") && rank < 2) forbid(SYS_pread64);
    /* Closing any descriptor of the file would drop this lock, so it lasts until the first check. */
    if (IS("program_lock") && rank == 0) CHECK(lockf(open("table", O_RDWR), F_LOCK, 0) == 0);
    MPI_Barrier(MPI_COMM_WORLD);

    if (IS("hints")) {
        hints(file);
    } else if (!IS("race")) {
        int sieves = IS("write_only") || (IS("no_reads") && rank >= 2);
        CHECK_EQ(write_column(file, 0), sieves ? 1 : ROWS);
        check_table(0);
        fill(1);
        CHECK_OK(MPI_File_write_at_all(file, 0, mine, ROWS, MPI_INT, MPI_STATUS_IGNORE));
        check_table(1);
    }
    CHECK_OK(MPI_File_close(&file));
    if (rank == 0) CHECK(unlink("table") == 0);
    return MPI_Finalize();
}
