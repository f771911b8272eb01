/* Bad arguments and counts that disagree are errors, overrun nothing, and leave the communicator usable. */

#include "forms.h"

enum { ROOM = 400000 };
static int in[ROOM], out[ROOM];

static void still_works(void) {
    int sum = 1;
    CHECK_OK(MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comm));
    CHECK_EQ(sum, size);
}

static void untouched_from(int first) {
    for (int i = first; i < ROOM; i++) CHECK_EQ(out[i], 0);
    memset(out, 0, sizeof out);
    still_works();
}

/* The last rank gives `odd` where the others give `usual`. */
static void disagree(int usual, int odd) {
    int last = rank == size - 1, count = last ? odd : usual;
    int code = MPI_Bcast(rank ? out : in, count, MPI_INT, 0, comm);
    if (last) CHECK_CLASS(code, odd < usual ? MPI_ERR_TRUNCATE : MPI_ERR_OTHER);
    untouched_from(count);
    CHECK(MPI_Allreduce(in, out, count, MPI_INT, MPI_SUM, comm) != MPI_SUCCESS);
    untouched_from(count);
    CHECK(MPI_Allgather(in, count, MPI_INT, out, count, MPI_INT, comm) != MPI_SUCCESS);
    untouched_from(count * size);
    CHECK(MPI_Alltoall(in, count, MPI_INT, out, count, MPI_INT, comm) != MPI_SUCCESS);
    untouched_from(count * size);
    code = MPI_Gather(in, count, MPI_INT, out, count, MPI_INT, 0, comm);
    CHECK_CLASS(code, rank == 0 && odd > usual ? MPI_ERR_TRUNCATE : MPI_SUCCESS);
    untouched_from(count * size);
}

/* The last rank expects less of rank 0 than that gives. */
static void disagree_on_one_block(void) {
    int counts[size], starts[size], last = rank == size - 1;
    for (int i = 0; i < size; i++) counts[i] = 20000, starts[i] = 20000 * i;
    if (last) counts[0] = 19999;
    int code = MPI_Allgatherv(in, 20000, MPI_INT, out, counts, starts, MPI_INT, comm);
    CHECK_CLASS(code, last ? MPI_ERR_TRUNCATE : MPI_SUCCESS);
    CHECK_EQ(out[19999], !last);
    untouched_from(20000 * size);
}

/* This is legal: only some ranks of a reduce-scatter are in place. */
static void some_in_place(void) {
    int counts[size];
    for (int i = 0; i < size; i++) counts[i] = 9000 * i;
    for (int i = 0; i < ROOM; i++) out[i] = rank % 2;
    CHECK_OK(MPI_Reduce_scatter(rank % 2 ? MPI_IN_PLACE : in, out, counts, MPI_INT, MPI_SUM, comm));
    for (int i = 0; i < counts[rank]; i++) CHECK_EQ(out[i], size);
    memset(out, 0, sizeof out);
}

/* The standard forbids this order, but other libraries let it pass, and programs depend on that. */
static void started_around_a_barrier(void) {
    int sum = 1;
    MPI_Request request;
    if (rank != 0) CHECK_OK(MPI_Barrier(comm));
    CHECK_OK(MPI_Iallreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comm, &request));
    if (rank == 0) CHECK_OK(MPI_Barrier(comm));
    CHECK_OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    CHECK_EQ(sum, size);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    return_errors();
    use(MPI_COMM_WORLD, 0);
    for (int i = 0; i < ROOM; i++) in[i] = 1;

    CHECK_ERROR(MPI_Bcast(in, 1, MPI_INT, size, comm), MPI_ERR_ROOT, "the root is");
    CHECK_CLASS(MPI_Bcast(in, 1, MPI_INT, MPI_ROOT, comm), MPI_ERR_ROOT);
    CHECK_CLASS(MPI_Bcast(MPI_IN_PLACE, 1, MPI_INT, 0, comm), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Allreduce(in, out, -1, MPI_INT, MPI_SUM, comm), MPI_ERR_COUNT);
    CHECK_CLASS(MPI_Allreduce(in, out, 1, MPI_DOUBLE, MPI_BAND, comm), MPI_ERR_OP);
    CHECK_CLASS(MPI_Allreduce(in, NULL, 1, MPI_INT, MPI_SUM, comm), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Allreduce(in, MPI_IN_PLACE, 1, MPI_INT, MPI_SUM, comm), MPI_ERR_BUFFER);
    CHECK_ERROR(MPI_Allreduce(in, in, 1, MPI_INT, MPI_SUM, comm), MPI_ERR_BUFFER, "MPI_IN_PLACE");
    CHECK_ERROR(MPI_Exscan(in, in, 1, MPI_INT, MPI_SUM, comm), MPI_ERR_BUFFER, "MPI_IN_PLACE");
    CHECK_CLASS(MPI_Allgather(in, 2, MPI_INT, out, 1, MPI_INT, comm), MPI_ERR_TRUNCATE);
    CHECK_CLASS(MPI_Alltoall(in, 1, MPI_DATATYPE_NULL, out, 1, MPI_INT, comm), MPI_ERR_TYPE);
    CHECK_CLASS(MPI_Neighbor_allgather(in, 1, MPI_INT, out, 1, MPI_INT, comm), MPI_ERR_TOPOLOGY);
    untouched_from(0);

    started_around_a_barrier();
    disagree(4, 2);
    disagree(2, 4);
    warm_up(comm);
    disagree(3, 0);
    disagree_on_one_block();
    some_in_place();
    /* Only the direct path is sure to notice sizes so far apart that ranks would choose different algorithms. */
    if (argc > 1) {
        disagree(1, 100000);
        disagree(100000, 1);
        CHECK_CLASS(rank ? MPI_Barrier(comm) : MPI_Allreduce(in, out, 1, MPI_INT, MPI_SUM, comm), MPI_ERR_NOT_SAME);
        still_works();
    }
    return MPI_Finalize();
}
