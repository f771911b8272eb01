/* The shared pointer and atomic mode, with all ranks at work at once. */

#include "files.h"

enum { RECORDS = 200, BLOCKS = 300 };

static void shared_pointer(void) {
    MPI_File file = open_file("log", NEW_FILE);
    int all[(RECORDS + 2) * ranks][2], next[ranks], mark[2] = {-1, rank};
    MPI_Offset position;
    CHECK_OK(MPI_File_set_view(file, 0, MPI_2INT, MPI_2INT, "native", MPI_INFO_NULL));
    for (int i = 0; i < RECORDS; i++) {
        int record[2] = {rank, i};
        if (i == RECORDS / 2) CHECK_OK(MPI_File_write_ordered(file, mark, 1, MPI_2INT, MPI_STATUS_IGNORE));
        CHECK_OK(MPI_File_write_shared(file, record, 1, MPI_2INT, MPI_STATUS_IGNORE));
    }
    CHECK_EQ(contents("log", all, sizeof all), (RECORDS + 1) * ranks * sizeof mark);
    CHECK_OK(MPI_File_get_position_shared(file, &position));
    CHECK_EQ(position, (RECORDS + 1) * ranks);
    memset(next, 0, sizeof next);
    for (int i = 0; i < position; i++) {
        int marker = i - RECORDS / 2 * ranks;
        if (marker >= 0 && marker < ranks) CHECK(all[i][0] == -1 && all[i][1] == marker);
        else CHECK_EQ(all[i][1], next[all[i][0]]++);
    }
    CHECK_OK(MPI_File_seek_shared(file, -3, MPI_SEEK_END));
    CHECK_OK(MPI_File_seek_shared(file, 1, MPI_SEEK_CUR));
    CHECK_OK(MPI_File_get_position_shared(file, &position));
    CHECK_EQ(position, (RECORDS + 1) * ranks - 2);
    CHECK_OK(MPI_File_close(&file));
}

/* A write needs no help from a rank that stays outside MPI until it has happened. */
static void sequential(void) {
    MPI_File file = open_file("tape", MPI_MODE_CREATE | MPI_MODE_WRONLY | MPI_MODE_SEQUENTIAL | MPI_MODE_DELETE_ON_CLOSE);
    MPI_Offset at;
    MPI_Datatype type;
    char text[MPI_MAX_DATAREP_STRING];
    if (rank == ranks - 1) CHECK_OK(MPI_File_write_shared(file, "abc", 3, MPI_CHAR, MPI_STATUS_IGNORE));
    int descriptor = open("tape", O_RDONLY);
    while (pread(descriptor, text, 3, 0) < 3) usleep(1000);
    CHECK_OK(MPI_File_set_view(file, MPI_DISPLACEMENT_CURRENT, MPI_INT, MPI_INT, "native", MPI_INFO_NULL));
    CHECK_OK(MPI_File_get_view(file, &at, &type, &type, text));
    CHECK_EQ(at, 3);
    CHECK_CLASS(MPI_File_write(file, &rank, 1, MPI_INT, MPI_STATUS_IGNORE), MPI_ERR_UNSUPPORTED_OPERATION);
    CHECK_OK(MPI_File_close(&file));
}

static void atomic_mode(void) {
    MPI_File file = open_file("atomic", NEW_FILE);
    int values[BLOCKS], flag;
    CHECK_OK(MPI_File_set_size(file, BLOCKS * 3 * sizeof(int)));
    view(file, 0, MPI_INT, every(1, 3, MPI_INT));
    CHECK_OK(MPI_File_set_atomicity(file, 1));
    CHECK_OK(MPI_File_get_atomicity(file, &flag));
    CHECK(flag);
    for (int round = 0; round < 40; round++) {
        for (int i = 0; i < BLOCKS; i++) values[i] = round * ranks + rank;
        CHECK_OK((round % 8 ? MPI_File_write_at : MPI_File_write_at_all)(file, 0, values, BLOCKS, MPI_INT, MPI_STATUS_IGNORE));
        CHECK_OK(MPI_File_read_at(file, 0, values, BLOCKS, MPI_INT, MPI_STATUS_IGNORE));
        for (int i = 0; i < BLOCKS; i++) CHECK_EQ(values[i], values[0]);
    }
    CHECK_OK(MPI_File_close(&file));
}

int main(int argc, char **argv) {
    start(argc, argv);
    shared_pointer();
    sequential();
    atomic_mode();
    MPI_Finalize();
}
