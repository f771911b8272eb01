/* One of four ranks dies while they have a file open. The arguments are a directory, and the victim's rank. */

#include "ft.h"

enum { COUNT = 4096 };

#define FAILS(call) CHECK_CLASS(call, MPIX_ERR_PROC_FAILED)

int main(int argc, char **argv) {
    static int values[COUNT];
    char name[4096];
    MPI_File file;
    MPI_Offset position;
    MPI_Request request;
    CHECK(argc == 3);
    int victim = atoi(argv[2]), absent = (victim + 1) % 4, found;
    start();
    CHECK_EQ(size, 4);
    snprintf(name, sizeof name, "%s/file", argv[1]);
    int mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
    CHECK_OK(MPI_File_open(MPI_COMM_WORLD, name, mode, MPI_INFO_NULL, &file));
    CHECK_OK(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL));
    meet(MPI_COMM_WORLD);
    if (rank == victim) usleep(30000);
    die_if(rank == victim);

    /* One survivor makes none of the collective calls. */
    if (rank != absent) {
        CHECK_OK(MPI_File_iwrite_at_all(file, rank * COUNT, values, COUNT, MPI_INT, &request));
        FAILS(MPI_File_read_at_all(file, 0, values, COUNT, MPI_INT, MPI_STATUS_IGNORE));
        FAILS(MPI_Wait(&request, MPI_STATUS_IGNORE));
        FAILS(MPI_File_write_ordered(file, values, 1, MPI_INT, MPI_STATUS_IGNORE));
        FAILS(MPI_File_sync(file));
        FAILS(MPI_File_set_size(file, 0));
        FAILS(MPI_File_seek_shared(file, 0, MPI_SEEK_SET));
        FAILS(MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, "native", MPI_INFO_NULL));
        CHECK_CLASS(MPI_File_write_at_all(file, -1, values, 1, MPI_INT, MPI_STATUS_IGNORE), MPI_ERR_ARG);
    }
    await_failures(MPI_COMM_WORLD, 1);
    CHECK_OK(MPI_File_write_at(file, 100 + rank, &rank, 1, MPI_INT, MPI_STATUS_IGNORE));
    CHECK_OK(MPI_File_read_at(file, 100 + rank, &found, 1, MPI_INT, MPI_STATUS_IGNORE));
    CHECK_EQ(found, rank);

    /* The shared pointer is lost only with a rank that serves it. It outlasts the others' closing of the file. */
    int expected = victim == 0 && getenv("RMPI_TRANSPORT") ? MPIX_ERR_PROC_FAILED : MPI_SUCCESS;
    CHECK_CLASS(MPI_File_write_shared(file, &rank, 1, MPI_INT, MPI_STATUS_IGNORE), expected);
    if (rank != 2) FAILS(MPI_File_close(&file));
    MPI_Comm rest = shrink_to(MPI_COMM_WORLD, 3);
    if (rank == 2) {
        CHECK_CLASS(MPI_File_get_position_shared(file, &position), expected);
        if (expected == MPI_SUCCESS) CHECK_EQ(position, 3);
        FAILS(MPI_File_close(&file));
    }
    CHECK(file == MPI_FILE_NULL && access(name, F_OK) != 0);

    FAILS(MPI_File_open(MPI_COMM_WORLD, name, mode, MPI_INFO_NULL, &file));
    CHECK_OK(MPI_File_open(rest, name, mode, MPI_INFO_NULL, &file));
    CHECK_OK(MPI_File_write_ordered(file, values, COUNT, MPI_INT, MPI_STATUS_IGNORE));
    CHECK_OK(MPI_File_close(&file));
    return finish();
}
