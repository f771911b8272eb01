/* What goes wrong in a tree in shared memory reaches the ranks that depend on it. The argument names the fault. */

#define _GNU_SOURCE
#include <mpi-ext.h>

#include "../scarce.h"
#include "damage.h"
#include "forms.h"

enum { LONG = 12 << 20 };

static void still_works(void) {
    int sum = 1;
    CHECK_OK(MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comm));
    CHECK_EQ(sum, size);
}

/* The last rank, which is a leaf, has another count than the rest. */
static void counts_differ(void) {
    static int in[100000], out[100000];
    int last = rank == size - 1;
    for (int odd = 0; odd < 100000; odd = odd * 300 + 1) {
        CHECK_CLASS(MPI_Bcast(rank ? out : in, last ? odd : 20000, MPI_INT, 0, comm),
                    !last ? MPI_SUCCESS : odd < 20000 ? MPI_ERR_TRUNCATE : MPI_ERR_OTHER);
        still_works();
    }
    CHECK(MPI_Allreduce(in, out, last ? 3 : 2, MPI_INT, MPI_SUM, comm) != MPI_SUCCESS);
    CHECK(MPI_Allreduce(in, out, last ? 0 : 2, MPI_INT, MPI_SUM, comm) != MPI_SUCCESS);
    CHECK((last ? MPI_Barrier(comm) : MPI_Allreduce(in, out, 1, MPI_INT, MPI_SUM, comm)) != MPI_SUCCESS);
    still_works();
}

/* Rank 0 has no room for its partial result. */
static void memory_is_short(void) {
    char *data = calloc(LONG, sizeof(int));
    if (rank == 0) leave_memory(LONG);
    int code = MPI_Reduce(rank == size - 1 ? MPI_IN_PLACE : data, data, LONG, MPI_INT, MPI_SUM, size - 1, comm);
    restore_limit(RLIMIT_AS);
    if (rank == 0 || rank == size - 1) CHECK_CLASS(code, rank ? MPI_ERR_OTHER : MPI_ERR_NO_MEM);
    still_works();
}

/* Rank 0's chunks are damaged in each of its groups, before anybody has read them. */
static void damaged(void) {
    char data[1000];
    for (int i = 0; i < 1000; i++) data[i] = rank ? 0 : (char)(i * i + 5);
    if (rank == 0) {
        CHECK_OK(MPI_Bcast(data, sizeof data, MPI_CHAR, 0, comm));
        int chunks = 0;
        while (damage(data, sizeof data)) chunks++;
        CHECK(chunks > 1);
        for (int other = 1; other < size; other++) MPI_Send(NULL, 0, MPI_INT, other, 0, comm);
    } else {
        MPI_Recv(NULL, 0, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE);
        CHECK_CLASS(MPI_Bcast(data, sizeof data, MPI_CHAR, 0, comm), MPI_ERR_OTHER);
    }
    still_works();
}

/* The others wait in one level of the tree or another, for the last rank. */
static void revoked(void) {
    for (int which = 0; which < 3; which++) {
        int data = 0, code, last = size - 1;
        MPI_Comm copy;
        MPI_Comm_dup(comm, &copy);
        warm_up(copy);
        MPI_Barrier(comm);
        if (rank == last) usleep(20000), MPIX_Comm_revoke(copy);
        if (which == 0) code = MPI_Barrier(copy);
        if (which == 1) code = MPI_Bcast(&data, 1, MPI_INT, last, copy);
        if (which == 2) code = MPI_Allreduce(MPI_IN_PLACE, &data, 1, MPI_INT, MPI_SUM, copy);
        CHECK_CLASS(code, MPIX_ERR_REVOKED);
        MPI_Comm_free(&copy);
    }
    still_works();
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    CHECK(argc == 2);
    return_errors();
    use(MPI_COMM_WORLD, 0);
    warm_up(comm);
    if (!strcmp(argv[1], "counts")) counts_differ();
    else if (!strcmp(argv[1], "memory")) memory_is_short();
    else if (!strcmp(argv[1], "damage")) damaged();
    else if (!strcmp(argv[1], "revoke")) revoked();
    else if (rank == size - 1) MPI_Recv(NULL, 0, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE);
    else MPI_Barrier(comm);
    return MPI_Finalize();
}
