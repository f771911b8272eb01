/* A parent or a child is killed at a random moment while the jobs spawn, merge, meet again and disconnect.
   Any call may fail, but none may hang, and all others must finalise. The argument is a seed. */

#include "kills.h"

enum { PARENTS = 3, CHILDREN = 2, WINDOW = 30000 };

/* Whether a call has worked. If not, it is the last one made on `comm`, which is revoked so that no rank waits there. */
static int works(int code, MPI_Comm comm) {
    if (code != MPI_SUCCESS) MPIX_Comm_revoke(comm);
    return code == MPI_SUCCESS;
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    start();
    seed(argv[1]);
    MPI_Comm link, merged, again;
    MPI_Comm_get_parent(&link);
    int is_child = link != MPI_COMM_NULL, victim = below(PARENTS + CHILDREN), moment = below(WINDOW);
    if (victim == rank + is_child * PARENTS) die_at(now() + 1 + moment / (is_child ? 8 : 1));
    if (is_child) MPI_Comm_set_errhandler(link, MPI_ERRORS_RETURN);
    else MPI_Comm_spawn(argv[0], argv + 1, CHILDREN, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &link, MPI_ERRCODES_IGNORE);

    if (link != MPI_COMM_NULL && works(MPI_Barrier(link), link) && works(MPI_Intercomm_merge(link, is_child, &merged), link)) {
        int code = MPI_Intercomm_create(MPI_COMM_WORLD, 0, merged, is_child ? 0 : PARENTS, 0, &again);
        if (works(code, merged)) MPI_Comm_disconnect(&again);
        MPI_Comm_disconnect(&merged);
    }
    if (link != MPI_COMM_NULL) CHECK_OK(MPI_Comm_disconnect(&link));
    while (victim == rank + is_child * PARENTS) pause();
    if (!is_child) shrink_to(MPI_COMM_WORLD, size - (victim < PARENTS));
    CHECK_OK(MPI_Finalize());
    /* How many children get this far depends on the moment. */
    if (!is_child && rank == (victim == 0)) puts("survived");
    return 0;
}
