/* Windows that get no traffic add nothing to a poll, nor to the queue of receives. It needs two ranks. */

#include "pvar.h"

enum { WINDOWS = 200, POLLS = 1000 };

int main(int argc, char **argv) {
    static int cells[WINDOWS];
    static MPI_Win windows[WINDOWS];
    int flag;
    MPI_Init(&argc, &argv);
    open_pvar_session();
    int rank = rank_in(MPI_COMM_WORLD);
    for (int i = 0; i < WINDOWS; i++) MPI_Win_create(&cells[i], sizeof(int), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &windows[i]);
    MPI_T_pvar_handle posted = variable("posted_queue_length", MPI_T_PVAR_CLASS_LEVEL);
    CHECK_EQ(value_of(posted), 1);

    MPI_T_pvar_handle polls = variable("window_server_polls", MPI_T_PVAR_CLASS_COUNTER);
    MPI_T_pvar_start(session, polls);
    for (int i = 0; i < POLLS; i++) MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE);
    CHECK_EQ(value_of(polls), 0);
    MPI_Barrier(MPI_COMM_WORLD);

    for (int i = 0; i < WINDOWS; i++) {
        MPI_Win_fence(0, windows[i]);
        MPI_Put(&i, 1, MPI_INT, 1 - rank, 0, 1, MPI_INT, windows[i]);
        MPI_Win_fence(MPI_MODE_NOSUCCEED, windows[i]);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(value_of(polls) > 0);
    for (int i = 0; i < WINDOWS; i++) {
        MPI_Win_free(&windows[i]);
        CHECK_EQ(cells[i], i);
    }
    CHECK_EQ(value_of(posted), 0);
    MPI_Finalize();
}
