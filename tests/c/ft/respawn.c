/* Survivors replace lost ranks. A replacement dies too, and so does the rank that spawned one. */

#include "ft.h"

enum { RANKS = 3, ROUNDS = 3 };

/* Makes all know the round, and kills that round's victim. */
static int play(MPI_Comm comm, int round) {
    CHECK_OK(MPI_Allreduce(MPI_IN_PLACE, &round, 1, MPI_INT, MPI_MAX, comm));
    CHECK_EQ(size_of(comm), RANKS);
    meet(comm);
    /* Replacements come last. */
    die_if(round < ROUNDS && rank_in(comm) == (round < 2 ? RANKS - 1 : 0));
    return round;
}

int main(int argc, char **argv) {
    start();
    MPI_Comm comm = MPI_COMM_WORLD, link;
    MPI_Comm_get_parent(&link);
    if (link != MPI_COMM_NULL) {
        MPI_Comm_set_errhandler(link, MPI_ERRORS_RETURN);
        CHECK_OK(MPI_Intercomm_merge(link, 1, &comm));
    }
    for (int round = 0; (round = play(comm, round)) < ROUNDS; round++) {
        CHECK_EQ(MPI_Barrier(comm), MPIX_ERR_PROC_FAILED);
        MPI_Comm rest = shrink_to(comm, RANKS - 1);
        if (argc > 1 && round == 1) CHECK_OK(MPI_Comm_disconnect(&link));
        CHECK_OK(MPI_Comm_spawn(argv[0], argv + 1, 1, MPI_INFO_NULL, 0, rest, &link, MPI_ERRCODES_IGNORE));
        CHECK_OK(MPI_Intercomm_merge(link, 0, &comm));
    }
    if (argc > 1) CHECK_OK(MPI_Comm_disconnect(&comm));
    return finish();
}
