/* usage: large CASE... Rank 0 sends contiguous data that is large enough for RDMA, in
 * cases that are more than one read of the whole. Two ranks. */

#include <sys/mman.h>

#include "eager.h"
#include "p2p/pattern.h"

enum { BYTES = LONGEST_EAGER + 344 * KIB + 3 };

static int rank;

/* Memory that cannot be registered for writing. */
static void read_only(void) {
    unsigned char *out = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    unsigned char *in = calloc(BYTES, 1), *memory;
    MPI_Win win;
    fill(out, BYTES, 1);
    CHECK_EQ(mprotect(out, BYTES, PROT_READ), 0);
    if (rank == 0) CHECK_OK(MPI_Send(out, BYTES, MPI_BYTE, 1, 0, WORLD));
    if (rank == 1) CHECK_OK(MPI_Recv(in, BYTES, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE));
    if (rank == 1) CHECK_FILLED(in, BYTES, 1);

    CHECK_OK(MPI_Win_allocate(BYTES, 1, MPI_INFO_NULL, WORLD, &memory, &win));
    MPI_Win_fence(0, win);
    if (rank == 0) MPI_Put(out, BYTES, MPI_BYTE, 1, 0, BYTES, MPI_BYTE, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    if (rank == 1) CHECK_FILLED(memory, BYTES, 1);
    MPI_Win_free(&win);

    CHECK_OK(MPI_Win_create(out, BYTES, 1, MPI_INFO_NULL, WORLD, &win));
    MPI_Win_fence(0, win);
    if (rank == 0) MPI_Get(in, BYTES, MPI_BYTE, 1, 0, BYTES, MPI_BYTE, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    CHECK_FILLED(in, BYTES, 1);
    MPI_Win_free(&win);
}

static int is_cancelled(MPI_Request *request) {
    MPI_Status status;
    int flag;
    CHECK_OK(MPI_Cancel(request));
    CHECK_OK(MPI_Wait(request, &status));
    MPI_Test_cancelled(&status, &flag);
    return flag;
}

/* A send that no receive has matched is withdrawn. One that has been matched arrives. */
static void cancelled(void) {
    unsigned char *data = filled(BYTES, rank);
    MPI_Request request;
    if (rank == 0) {
        MPI_Isend(data, BYTES, MPI_BYTE, 1, 0, WORLD, &request);
        MPI_Barrier(WORLD);
        CHECK(is_cancelled(&request));
        fill(data, BYTES, 2);
        MPI_Barrier(WORLD);
        MPI_Isend(data, BYTES, MPI_BYTE, 1, 0, WORLD, &request);
        MPI_Barrier(WORLD);
        CHECK(!is_cancelled(&request));
    } else {
        MPI_Message matched;
        MPI_Probe(0, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Barrier(WORLD);
        MPI_Barrier(WORLD);
        MPI_Mprobe(0, 0, WORLD, &matched, MPI_STATUS_IGNORE);
        MPI_Imrecv(data, BYTES, MPI_BYTE, &matched, &request);
        MPI_Barrier(WORLD);
        CHECK_OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
        CHECK_FILLED(data, BYTES, 2);
    }
}

static void truncated(void) {
    const int rooms[] = {0, 1, 300 * KIB, BYTES - 1};
    for (int i = 0; i < COUNT_OF(rooms); i++) {
        unsigned char *data = filled(BYTES, rank);
        if (rank == 0) CHECK_OK(MPI_Send(data, BYTES, MPI_BYTE, 1, 0, WORLD));
        if (rank == 1) CHECK_CLASS(MPI_Recv(data, rooms[i], MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE), MPI_ERR_TRUNCATE);
        for (int at = 0; rank == 1 && at < BYTES; at++) CHECK_EQ(data[at], byte_at(at, at >= rooms[i]));
        free(data);
    }
}

static void strided(void) {
    MPI_Datatype spaced;
    MPI_Type_create_resized(MPI_BYTE, 0, 2, &spaced);
    MPI_Type_commit(&spaced);
    unsigned char *data = filled(2 * BYTES, rank);
    if (rank == 0) CHECK_OK(MPI_Send(data, BYTES, MPI_BYTE, 1, 0, WORLD));
    if (rank == 1) CHECK_OK(MPI_Recv(data, BYTES, spaced, 0, 0, WORLD, MPI_STATUS_IGNORE));
    for (int at = 0; rank == 1 && at < 2 * BYTES; at++) CHECK_EQ(data[at], at % 2 ? byte_at(at, 1) : byte_at(at / 2, 0));
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    return_errors();
    rank = rank_in(WORLD);
    for (int i = 1; i < argc; i++) {
        if (!strcmp(argv[i], "read_only")) read_only();
        else if (!strcmp(argv[i], "cancelled")) cancelled();
        else if (!strcmp(argv[i], "truncated")) truncated();
        else if (!strcmp(argv[i], "strided")) strided();
        else FAIL("there is no case %s", argv[i]);
        CHECK_OK(MPI_Barrier(WORLD));
    }
    return MPI_Finalize();
}
