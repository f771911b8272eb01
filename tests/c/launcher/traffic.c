/* usage: traffic KIND. Rank 0 sends bytes of one value to rank 1, which says whether they arrived so. */

#include "check.h"

enum { MARK = 0xa5, SMALL = 512, LARGE = 1 << 21 };

static void through_window(unsigned char *data, int rank, int get) {
    MPI_Win win;
    MPI_Win_create(data, LARGE, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_fence(0, win);
    if (rank == 0 && !get) MPI_Put(data, LARGE, MPI_BYTE, 1, 0, LARGE, MPI_BYTE, win);
    if (rank == 1 && get) MPI_Get(data, LARGE, MPI_BYTE, 0, 0, LARGE, MPI_BYTE, win);
    MPI_Win_fence(0, win);
    MPI_Win_free(&win);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    CHECK_EQ(argc, 2);
    const char *kind = argv[1];
    int rank = rank_in(MPI_COMM_WORLD), stride = strcmp(kind, "strided") == 0 ? 2 : 1;
    int size = strcmp(kind, "eager") == 0 ? SMALL : LARGE, damaged = 0;
    static unsigned char data[2 * LARGE];
    memset(data, rank == 0 ? MARK : 0, sizeof data);
    MPI_Datatype type;
    MPI_Type_vector(size, 1, stride, MPI_BYTE, &type);
    MPI_Type_commit(&type);

    /* With the connection made and idle, the message starts a packet. */
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1) MPI_Send(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
    if (rank == 0) MPI_Recv(NULL, 0, MPI_BYTE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);

    if (strcmp(kind, "collective") == 0) MPI_Bcast(data, 1, type, 0, MPI_COMM_WORLD);
    else if (strcmp(kind, "put") == 0 || strcmp(kind, "get") == 0) through_window(data, rank, *kind == 'g');
    else if (rank == 0) MPI_Send(data, 1, type, 1, 7, MPI_COMM_WORLD);
    else MPI_Recv(data, 1, type, 0, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE);

    for (int i = 0; i < size; i++) damaged += data[i * stride] != MARK;
    if (rank == 1) puts(damaged ? "wrong data" : "right data");
    MPI_Type_free(&type);
    MPI_Finalize();
    return 0;
}
