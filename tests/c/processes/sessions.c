/* Sessions before, beside and after the world model. The argument picks the order. */

#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

enum { LONG = 1 << 20, THREADS = 3 };

static MPI_Session open_session(const char *level) {
    MPI_Info info;
    MPI_Session session;
    MPI_Info_create(&info);
    if (level) MPI_Info_set(info, "thread_level", level);
    CHECK_OK(MPI_Session_init(info, MPI_ERRORS_RETURN, &session));
    MPI_Info_free(&info);

    char granted[64];
    int length = sizeof granted, found;
    CHECK_OK(MPI_Session_get_info(session, &info));
    MPI_Info_get_string(info, "thread_level", &length, granted, &found);
    CHECK(found);
    const char *wanted = level ? level : "MPI_THREAD_MULTIPLE";
    CHECK_STR(granted, wanted);
    MPI_Info_free(&info);
    return session;
}

static MPI_Comm comm_of(MPI_Session session, const char *set, const char *tag) {
    MPI_Group group;
    MPI_Comm comm;
    CHECK_OK(MPI_Group_from_session_pset(session, set, &group));
    CHECK_OK(MPI_Comm_create_from_group(group, tag, MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm));
    MPI_Group_free(&group);
    return comm;
}

/* Ends with a long message whose sender does not wait for it. */
static void use(MPI_Comm comm) {
    static int sent[LONG] = {[LONG - 1] = 77};
    int rank = rank_in(comm), size = size_of(comm), sum;
    CHECK_OK(MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, comm));
    CHECK_EQ(sum, size * (size - 1) / 2);
    if (rank == 0 && size > 1) {
        MPI_Request request;
        CHECK_OK(MPI_Isend(sent, LONG, MPI_INT, 1, 0, comm, &request));
        MPI_Request_free(&request);
    } else if (rank == 1) {
        int *received = calloc(LONG, sizeof(int));
        CHECK_OK(MPI_Recv(received, LONG, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE));
        CHECK_EQ(received[LONG - 1], 77);
        free(received);
    }
}

static void *whole_session(void *tag) {
    MPI_Session session = open_session(NULL);
    MPI_Comm comm = comm_of(session, "mpi://WORLD", tag);
    use(comm);
    MPI_Comm_free(&comm);
    CHECK_OK(MPI_Session_finalize(&session));
    CHECK(session == MPI_SESSION_NULL);
    return NULL;
}

static int handled;

static void count_error(MPI_Session *session, int *code, ...) { (void)session, (void)code, handled++; }

static void process_sets(MPI_Session session) {
    char name[16];
    int count, length = 0;
    CHECK_OK(MPI_Session_get_num_psets(session, MPI_INFO_NULL, &count));
    CHECK_EQ(count, 2);
    CHECK_OK(MPI_Session_get_nth_pset(session, MPI_INFO_NULL, 0, &length, NULL));
    CHECK_EQ(length, sizeof "mpi://WORLD");
    length = 4;
    CHECK_OK(MPI_Session_get_nth_pset(session, MPI_INFO_NULL, 1, &length, name));
    CHECK_STR(name, "mpi");
    CHECK_ERROR(MPI_Session_get_nth_pset(session, MPI_INFO_NULL, 2, &length, name), MPI_ERR_ARG, "0 to 1");

    MPI_Info info;
    CHECK_ERROR(MPI_Session_get_pset_info(session, "mpi://moon", &info), MPI_ERR_ARG, "mpi://moon");
    CHECK_OK(MPI_Session_get_pset_info(session, "mpi://self", &info));
    length = sizeof name;
    MPI_Info_get_string(info, "mpi_size", &length, name, &count);
    CHECK_STR(name, "1");

    MPI_Errhandler handler;
    MPI_Session other;
    MPI_Session_create_errhandler(count_error, &handler);
    MPI_Info_set(info, "thread_level", "many");
    CHECK_ERROR(MPI_Session_init(info, handler, &other), MPI_ERR_INFO_VALUE, "many");
    CHECK_OK(MPI_Session_set_errhandler(session, handler));
    CHECK_OK(MPI_Session_call_errhandler(session, MPI_ERR_OTHER));
    CHECK_CLASS(MPI_Session_get_num_psets(session, MPI_INFO_NULL, NULL), MPI_ERR_ARG);
    CHECK_EQ(handled, 3);
    MPI_Errhandler_free(&handler);
    MPI_Info_free(&info);
}

/* A session's buffer serves every communicator that descends from it, and no other. */
static void buffers(MPI_Session session) {
    MPI_Session other = open_session("MPI_THREAD_SINGLE");
    MPI_Comm ours = comm_of(session, "mpi://WORLD", "a"), theirs = comm_of(other, "mpi://SELF", "b"), alone;
    MPI_Comm_split(ours, rank_in(ours), 0, &alone);
    char space[256], *returned;
    int value = 5, got = 0, size;
    CHECK_OK(MPI_Session_attach_buffer(session, space, sizeof space));
    CHECK_CLASS(MPI_Bsend(&value, 1, MPI_INT, 0, 0, theirs), MPI_ERR_BUFFER);
    CHECK_OK(MPI_Bsend(&value, 1, MPI_INT, 0, 0, alone));
    CHECK_OK(MPI_Recv(&got, 1, MPI_INT, 0, 0, alone, MPI_STATUS_IGNORE));
    CHECK_OK(MPI_Session_flush_buffer(session));
    CHECK_OK(MPI_Session_detach_buffer(session, &returned, &size));
    CHECK(got == 5 && returned == space && size == sizeof space);
    CHECK_OK(MPI_Comm_disconnect(&ours));
    CHECK_OK(MPI_Session_finalize(&other));
}

static MPI_Session late = MPI_SESSION_NULL;

static void finalize_late(void) {
    if (late != MPI_SESSION_NULL) CHECK_OK(MPI_Session_finalize(&late));
}

int main(int argc, char **argv) {
    const char *order = argv[argc - 1];
    if (!strcmp(order, "alone")) {
        atexit(finalize_late);
        whole_session("first");
        pid_t child = fork();
        if (child == 0) exit(0);
        waitpid(child, NULL, 0);
        whole_session("first");
        late = open_session("MPI_THREAD_FUNNELED");
        process_sets(late);
        buffers(late);
        int started;
        MPI_Initialized(&started);
        CHECK(!started);
    } else if (!strcmp(order, "around")) {
        MPI_Session session = open_session("MPI_THREAD_SERIALIZED");
        MPI_Comm comm = comm_of(session, "mpi://WORLD", "kept");
        MPI_Init(NULL, NULL);
        use(MPI_COMM_WORLD);
        MPI_Finalize();
        use(comm);
        CHECK_OK(MPI_Session_finalize(&session));
    } else if (!strcmp(order, "after")) {
        MPI_Init(NULL, NULL);
        int rank = rank_in(MPI_COMM_WORLD);
        MPI_Finalize();
        if (rank == 2) return 0;
        MPI_Session session = open_session(NULL);
        MPI_Group all, pair;
        MPI_Comm comm;
        MPI_Group_from_session_pset(session, "mpi://WORLD", &all);
        MPI_Group_incl(all, 2, (int[]){0, 1}, &pair);
        CHECK_OK(MPI_Comm_create_from_group(pair, "pair", MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm));
        use(comm);
        CHECK_OK(MPI_Session_finalize(&session));
    } else if (!strcmp(order, "threads")) {
        MPI_Init(NULL, NULL);
        MPI_Session raised = open_session("MPI_THREAD_MULTIPLE");
        pthread_t threads[THREADS];
        char *tags[THREADS] = {"one", "two", "three"};
        for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, whole_session, tags[i]);
        use(MPI_COMM_WORLD);
        for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
        CHECK_OK(MPI_Session_finalize(&raised));
        MPI_Finalize();
    } else {
        /* Rank 0 leaves with its session open, while rank 1 waits for it. */
        MPI_Comm comm = comm_of(open_session(NULL), "mpi://WORLD", "left");
        if (!strcmp(order, "leak-after")) MPI_Init(NULL, NULL), MPI_Finalize();
        if (rank_in(comm) == 1) MPI_Barrier(comm);
    }
    return 0;
}
