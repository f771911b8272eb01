/* Threads that may meet in MPI though nobody has asked for MPI_THREAD_MULTIPLE. */

#include "../check.h"
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

static MPI_Comm open_session(const char *tag, MPI_Session *session) {
    MPI_Info info;
    MPI_Group group;
    MPI_Comm comm;
    MPI_Info_create(&info);
    MPI_Info_set(info, "thread_level", "MPI_THREAD_SERIALIZED");
    MPI_Session_init(info, MPI_ERRORS_ARE_FATAL, session);
    MPI_Group_from_session_pset(*session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, tag, MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Group_free(&group);
    MPI_Info_free(&info);
    return comm;
}

static void close_session(MPI_Comm comm, MPI_Session session) {
    MPI_Comm_disconnect(&comm);
    MPI_Session_finalize(&session);
}

/* Sleeps for longer than a deadlock takes to be reported. */
static void *compute_then_send(void *comm) {
    int rank = rank_in(*(MPI_Comm *)comm);
    sleep(5);
    MPI_Send(&rank, 1, MPI_INT, !rank, 0, *(MPI_Comm *)comm);
    return NULL;
}

/* On both ranks one thread waits, for a message that a thread of the other session sends late. */
static void sessions(void) {
    MPI_Session sessions[2];
    MPI_Comm comms[2];
    pthread_t thread;
    for (int i = 0; i < 2; i++) comms[i] = open_session(i ? "odd" : "even", sessions + i);
    int rank = rank_in(comms[0]), sender = -1;
    pthread_create(&thread, NULL, compute_then_send, comms + rank);
    MPI_Recv(&sender, 1, MPI_INT, !rank, 0, comms[!rank], MPI_STATUS_IGNORE);
    CHECK_EQ(sender, !rank);
    pthread_join(thread, NULL);
    for (int i = 0; i < 2; i++) close_session(comms[i], sessions[i]);
}

static int swap(MPI_Comm comm, int value) {
    int other = !rank_in(comm), theirs;
    MPI_Sendrecv(&value, 1, MPI_INT, other, 0, &theirs, 1, MPI_INT, other, 0, comm, MPI_STATUS_IGNORE);
    return theirs;
}

static atomic_int finished;

static void *talk_in_a_session(void *unused) {
    MPI_Session session;
    MPI_Comm comm = open_session("late", &session);
    for (int round = 0; round < 300; round++) CHECK_EQ(swap(comm, round), round);
    close_session(comm, session);
    finished = 1;
    return unused;
}

static void late_session(void) {
    pthread_t thread;
    MPI_Init(NULL, NULL);
    pthread_create(&thread, NULL, talk_in_a_session, NULL);
    for (int mine = 0, theirs = 0; !mine || !theirs;) mine = finished, theirs = swap(MPI_COMM_WORLD, mine);
    pthread_join(thread, NULL);
    MPI_Finalize();
}

enum { REQUESTS = 400000 / SLOWDOWN };
static MPI_Request given_up[REQUESTS];
static atomic_int freed;

static int count_free(void *state) {
    (void)state;
    freed++;
    return MPI_SUCCESS;
}

static void *complete_all(void *unused) {
    for (int i = 0; i < REQUESTS; i++) MPI_Grequest_complete(given_up[i]);
    return unused;
}

/* One thread ends requests that have been freed, while the main thread makes and ends others. */
static void generalised(void) {
    pthread_t thread;
    MPI_Init(NULL, NULL);
    for (int i = 0; i < REQUESTS; i++) {
        MPI_Request request;
        MPI_Grequest_start(NULL, count_free, NULL, NULL, &request);
        given_up[i] = request;
        MPI_Request_free(&request);
    }
    pthread_create(&thread, NULL, complete_all, NULL);
    for (int round = 0; freed < REQUESTS; round++) {
        MPI_Request requests[8];
        int values[8];
        for (int i = 0; i < 8; i++) MPI_Irecv(values + i, 1, MPI_INT, 0, i, MPI_COMM_SELF, requests + i);
        for (int i = 0; i < 8; i++) MPI_Send((int[]){round + i}, 1, MPI_INT, 0, i, MPI_COMM_SELF);
        MPI_Waitall(8, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < 8; i++) CHECK_EQ(values[i], round + i);
    }
    pthread_join(thread, NULL);
    MPI_Finalize();
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    if (!strcmp(argv[1], "sessions")) sessions();
    else if (!strcmp(argv[1], "late_session")) late_session();
    else generalised();
}
