/* usage: losses CASE. What the launcher of a fault-tolerant job does about deaths. */

#include "ft/ft.h"

static MPI_Comm spawn(char *program, char *argument, MPI_Comm parents) {
    MPI_Comm children;
    char *arguments[] = {argument, NULL};
    CHECK_OK(MPI_Comm_spawn(program, arguments, 1, MPI_INFO_NULL, 0, parents, &children, MPI_ERRCODES_IGNORE));
    MPI_Comm_set_errhandler(children, MPI_ERRORS_RETURN);
    return children;
}

static void wait_for_death(MPI_Comm comm, int victim) {
    CHECK_CLASS(MPI_Recv(NULL, 0, MPI_INT, victim, 0, comm, MPI_STATUS_IGNORE), MPIX_ERR_PROC_FAILED);
}

int main(int argc, char **argv) {
    CHECK_EQ(argc, 2);
    start();
    char *how = argv[1], host[MPI_MAX_PROCESSOR_NAME];
    int length;
    MPI_Comm other;
    MPI_Comm_get_parent(&other);
    if (other != MPI_COMM_NULL && strcmp(how, "host") == 0) {
        MPI_Get_processor_name(host, &length);
        printf("replaced on %s\n", host);
    } else if (other != MPI_COMM_NULL) {
        MPI_Comm_set_errhandler(other, MPI_ERRORS_RETURN);
        CHECK_OK(MPI_Send(NULL, 0, MPI_INT, 0, 0, other));
        wait_for_death(other, 0);
        /* Longer than an agent waits for what its ranks leave behind. */
        usleep(500000);
        if (strcmp(how, "orphan-aborts") == 0) MPI_Abort(MPI_COMM_WORLD, 42);
        die_if(strcmp(how, "orphan-dies") == 0);
    } else if (strncmp(how, "orphan", 6) == 0) {
        CHECK_OK(MPI_Recv(NULL, 0, MPI_INT, 0, 0, spawn(argv[0], how, MPI_COMM_SELF), MPI_STATUS_IGNORE));
        raise(SIGKILL);
    } else if (strcmp(how, "host") == 0) {
        /* The test takes the host of rank 1 away. */
        meet(MPI_COMM_WORLD);
        if (rank == 0) puts("ready");
        if (rank == 1) pause();
        wait_for_death(MPI_COMM_WORLD, 1);
        spawn(argv[0], how, shrink_to(MPI_COMM_WORLD, size - 1));
    } else if (strcmp(how, "all") == 0) {
        raise(SIGKILL);
    } else if (strcmp(how, "after") == 0) {
        finish();
        die_if(rank == 1);
        return 0;
    } else if (rank == 0) {
        if (strcmp(how, "exit") == 0) _exit(3);
        if (strcmp(how, "wrapper") == 0) kill(getppid(), SIGKILL), pause();
        raise(SIGKILL);
    } else {
        wait_for_death(MPI_COMM_WORLD, 0);
    }
    return finish();
}
