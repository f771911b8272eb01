/* Only the ranks with an argument are threaded, so the others have fewer lanes. The members of each communicator must
 * still agree on its lane, although none has been given all the others' business cards. */

#include "check.h"

static void talk_on_copies(MPI_Comm comm) {
    for (int copy = 0; copy < 10; copy++) {
        MPI_Comm other;
        MPI_Comm_dup(comm, &other);
        int rank = rank_in(other), size = size_of(other), before = (rank + size - 1) % size, heard;
        MPI_Sendrecv(&rank, 1, MPI_INT, (rank + 1) % size, 0, &heard, 1, MPI_INT, before, 0, other, MPI_STATUS_IGNORE);
        CHECK_EQ(heard, before);
        MPI_Allreduce(&(int){1}, &heard, 1, MPI_INT, MPI_SUM, other);
        CHECK_EQ(heard, size);
        MPI_Comm_free(&other);
    }
}

int main(int argc, char **argv) {
    int level;
    MPI_Init_thread(&argc, &argv, argc > 1 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &level);
    MPI_Comm alike, alternate;
    MPI_Comm_split(MPI_COMM_WORLD, argc, 0, &alike);
    MPI_Comm_split(MPI_COMM_WORLD, rank_in(MPI_COMM_WORLD) % 2, 0, &alternate);
    talk_on_copies(alike);
    talk_on_copies(alternate);
    MPI_Comm_free(&alike);
    MPI_Comm_free(&alternate);
    MPI_Finalize();
}
