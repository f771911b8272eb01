/* How a job with a lost rank ends. The last rank dies, and the argument says what the others do. */

#include <pthread.h>
#include <sys/socket.h>

#include "ft.h"

static MPI_Comm comms[4];

static void *recover(void *comm) {
    CHECK_EQ(MPI_Recv(NULL, 0, MPI_INT, size - 1, 0, *(MPI_Comm *)comm, MPI_STATUS_IGNORE), MPIX_ERR_PROC_FAILED);
    CHECK_EQ(count_failed(*(MPI_Comm *)comm), 1);
    meet(*(MPI_Comm *)comm);
    MPIX_Comm_revoke(*(MPI_Comm *)comm);
    shrink_to(*(MPI_Comm *)comm, size - 1);
    return NULL;
}

static void threads(void) {
    pthread_t all[4];
    for (int at = 0; at < 4; at++) comms[at] = duplicate(MPI_COMM_WORLD);
    meet(MPI_COMM_WORLD);
    die_if(rank == size - 1);
    for (int at = 0; at < 4; at++) pthread_create(&all[at], NULL, recover, &comms[at]);
    for (int at = 0; at < 4; at++) pthread_join(all[at], NULL);
}

static int session(void) {
    MPI_Session session;
    MPI_Group group;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "all", MPI_INFO_NULL, MPI_ERRORS_RETURN, comms);
    size = size_of(comms[0]);
    meet(comms[0]);
    die_if(rank_in(comms[0]) == size - 1);
    recover(comms);
    CHECK_OK(MPI_Session_finalize(&session));
    puts("survived");
    return 0;
}

/* Over TCP the revoker has a connection with rank 0 alone, so its other notices die with it. */
static void revoke_and_die(void) {
    if (rank == 0) MPI_Ssend(NULL, 0, MPI_INT, size - 1, 0, MPI_COMM_WORLD);
    if (rank == size - 1) {
        MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPIX_Comm_revoke(MPI_COMM_WORLD);
    }
    die_if(rank == size - 1);
    CHECK_EQ(MPI_Recv(NULL, 0, MPI_INT, rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE), MPIX_ERR_REVOKED);
}

/* Nobody dies, but the last rank's connections end, except its first, which is with the launcher. */
static void cut_links(void) {
    for (int descriptor = 3, found = 0; descriptor < 256 && rank == size - 1; descriptor++) {
        struct sockaddr_storage address;
        socklen_t length = sizeof address;
        if (getpeername(descriptor, (struct sockaddr *)&address, &length) == 0 && address.ss_family != AF_UNIX &&
            found++ > 0)
            shutdown(descriptor, SHUT_RDWR);
    }
    MPI_Recv(NULL, 0, MPI_INT, rank == 0 ? size - 1 : 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    FAIL("the job has gone on");
}

/* The last rank runs a command that takes its host off the network, and so closes no connection. */
static void lose_host(const char *command) {
    if (rank == size - 1) CHECK_EQ(system(command), 0);
    while (rank == size - 1) pause();
    comms[0] = MPI_COMM_WORLD;
    recover(comms);
}

int main(int argc, char **argv) {
    CHECK(argc >= 2);
    if (strcmp(argv[1], "session") == 0) return session();
    start_at(strcmp(argv[1], "threads") == 0 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
    if (strcmp(argv[1], "threads") == 0) threads();
    if (strcmp(argv[1], "revoker") == 0) revoke_and_die();
    meet(MPI_COMM_WORLD);
    if (strcmp(argv[1], "cut") == 0) cut_links();
    if (strcmp(argv[1], "host") == 0) lose_host(argv[2]);
    /* The others have waited long enough to be asked whether they are stuck. */
    if (rank == size - 1 && strcmp(argv[1], "late") == 0) usleep(1300000);
    die_if(rank == size - 1);
    if (strcmp(argv[1], "fatal") == 0) {
        MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
        MPI_Barrier(MPI_COMM_WORLD);
    } else if (strcmp(argv[1], "late") == 0) {
        comms[0] = MPI_COMM_WORLD;
        recover(comms);
    } else if (strcmp(argv[1], "deadlock") == 0) {
        MPI_Recv(NULL, 0, MPI_INT, 0, 0, shrink_to(MPI_COMM_WORLD, size - 1), MPI_STATUS_IGNORE);
    }
    return finish();
}
