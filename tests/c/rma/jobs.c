/* Windows whose members belong to two jobs. */

#include "check.h"

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm parent, inter, both;
    MPI_Comm_get_parent(&parent);
    inter = parent;
    if (parent == MPI_COMM_NULL)
        MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter, MPI_ERRCODES_IGNORE);
    MPI_Intercomm_merge(inter, parent != MPI_COMM_NULL, &both);
    int rank = rank_in(both), size = size_of(both), *sum;
    MPI_Win win;
    MPI_Comm_set_errhandler(inter, MPI_ERRORS_RETURN);
    CHECK_CLASS(MPI_Win_allocate(4, 4, MPI_INFO_NULL, inter, &sum, &win), MPI_ERR_COMM);
    for (int shared = 0; shared < 2; shared++) {
        (shared ? MPI_Win_allocate_shared : MPI_Win_allocate)(4, 4, MPI_INFO_NULL, both, &sum, &win);
        *sum = 0;
        MPI_Barrier(both);
        for (int target = 0; target < size; target++) {
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, win);
            MPI_Accumulate(&rank, 1, MPI_INT, target, 0, 1, MPI_INT, MPI_SUM, win);
            MPI_Win_unlock(target, win);
        }
        MPI_Barrier(both);
        CHECK_EQ(*sum, size * (size - 1) / 2);
        MPI_Win_free(&win);
    }
    MPI_Comm_free(&both);
    MPI_Comm_disconnect(&inter);
    MPI_Finalize();
}
