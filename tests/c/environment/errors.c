/* Error classes, codes, strings and handlers, and handles that name nothing. */
#include "check.h"

static int calls, last_code;
static MPI_Comm last_comm;

static void record(MPI_Comm *comm, int *code, ...) {
    calls++;
    last_comm = *comm;
    last_code = *code;
}

static int last_used_code(void) {
    int *value, flag;
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_LASTUSEDCODE, &value, &flag);
    return *value;
}

static void bad_arguments(void) {
    int value = 0;
    MPI_Comm comm, stale;
    MPI_Comm_dup(MPI_COMM_SELF, &comm);
    stale = comm;
    MPI_Comm_free(&comm);
    MPI_Comm_dup(MPI_COMM_SELF, &comm);
    CHECK_ERROR(MPI_Comm_rank(stale, &value), MPI_ERR_COMM, "freed");
    CHECK_ERROR(MPI_Comm_rank(MPI_COMM_NULL, &value), MPI_ERR_COMM, "MPI_Comm_rank: invalid communicator: comm is MPI_COMM_NULL");
    CHECK_ERROR(MPI_Comm_rank(comm, NULL), MPI_ERR_ARG, "rank is a null pointer");
    const size_t junk[] = {0, 7, 0x4001, 0x7fffffff, (size_t)-1, (size_t)&value, (size_t)MPI_SUM};
    for (size_t i = 0; i < sizeof junk / sizeof *junk; i++) {
        MPI_Request request = (MPI_Request)junk[i];
        CHECK_CLASS(MPI_Comm_rank((MPI_Comm)junk[i], &value), MPI_ERR_COMM);
        CHECK_CLASS(MPI_Type_size((MPI_Datatype)junk[i], &value), MPI_ERR_TYPE);
        CHECK_CLASS(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_ERR_REQUEST);
    }
    CHECK_CLASS(MPI_Type_size((MPI_Datatype)comm, &value), MPI_ERR_TYPE);
    CHECK_ERROR(MPI_Send(&value, -3, MPI_INT, 0, 0, comm), MPI_ERR_COUNT, "count is -3");
    CHECK_CLASS(MPI_Send(NULL, 1, MPI_INT, 0, 0, comm), MPI_ERR_BUFFER);
    CHECK_ERROR(MPI_Send(MPI_IN_PLACE, 1, MPI_INT, 0, 0, comm), MPI_ERR_BUFFER, "MPI_IN_PLACE");
    /* More errors than the library keeps messages for. */
    int oldest = MPI_Comm_rank(MPI_COMM_NULL, &value);
    for (int i = 0; i < 1000; i++) {
        int code = MPI_Type_size(MPI_DATATYPE_NULL, &value);
        CHECK(code > 0 && code <= MPI_ERR_LASTCODE);
        CHECK_ERROR(code, MPI_ERR_TYPE, "MPI_DATATYPE_NULL");
    }
    CHECK_ERROR(oldest, MPI_ERR_COMM, "invalid communicator");
    CHECK_CLASS(MPI_Error_class(-1, &value), MPI_ERR_ARG);
    MPI_Comm_free(&comm);
}

static void user_codes(void) {
    int class, code;
    CHECK_EQ(last_used_code(), MPI_ERR_LASTCODE);
    MPI_Add_error_class(&class);
    MPI_Add_error_code(class, &code);
    CHECK(class > MPI_ERR_LASTCODE && code != class && last_used_code() == class);
    CHECK_OK(MPI_Add_error_string(code, "out of cheese"));
    CHECK_ERROR(code, class, "out of cheese");
    CHECK_CLASS(MPI_Add_error_string(MPI_ERR_TAG, "not ours"), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Remove_error_class(class), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Remove_error_code(code), MPI_ERR_ARG);
    CHECK_OK(MPI_Remove_error_string(code));
    CHECK_OK(MPI_Remove_error_code(code));
    CHECK_OK(MPI_Remove_error_class(class));
    CHECK_EQ(last_used_code(), MPI_ERR_LASTCODE);
    MPI_Add_error_code(MPI_ERR_IO, &code);
    CHECK_CLASS(code, MPI_ERR_IO);
}

static void handlers(void) {
    MPI_Errhandler handler, found;
    MPI_Comm parent, child;
    MPI_Comm_dup(MPI_COMM_SELF, &parent);
    MPI_Comm_get_errhandler(parent, &found);
    CHECK(found == MPI_ERRORS_RETURN);
    CHECK_OK(MPI_Errhandler_free(&found));
    CHECK(found == MPI_ERRHANDLER_NULL);
    MPI_Comm_create_errhandler(record, &handler);
    MPI_Comm_set_errhandler(parent, handler);
    MPI_Comm_get_errhandler(parent, &found);
    CHECK(found == handler);
    CHECK_OK(MPI_Errhandler_free(&found));
    CHECK_OK(MPI_Errhandler_free(&handler));

    MPI_Comm_dup(parent, &child);
    int code = MPI_Comm_size(child, NULL);
    CHECK(calls == 1 && last_comm == child && last_code == code);
    CHECK_OK(MPI_Comm_call_errhandler(parent, MPI_ERR_OTHER));
    CHECK(calls == 2 && last_comm == parent && last_code == MPI_ERR_OTHER);

    /* A request's error goes to its communicator. */
    int two[2] = {0}, one;
    MPI_Request request;
    MPI_Irecv(&one, 1, MPI_INT, 0, 0, child, &request);
    MPI_Send(two, 2, MPI_INT, 0, 0, child);
    CHECK_CLASS(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_ERR_TRUNCATE);
    CHECK(calls == 3 && last_comm == child);

    /* An error without an object goes to MPI_COMM_SELF, or while that is fatal to MPI_COMM_WORLD. */
    MPI_Comm_get_errhandler(child, &found);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, found);
    MPI_Type_size(MPI_DATATYPE_NULL, &one);
    CHECK(calls == 4 && last_comm == MPI_COMM_SELF);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_ARE_FATAL);
    CHECK_CLASS(MPI_Type_size(MPI_DATATYPE_NULL, &one), MPI_ERR_TYPE);
    MPI_Errhandler_free(&found);
    MPI_Comm_free(&child);
    MPI_Comm_free(&parent);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    if (argc > 1 && rank_in(MPI_COMM_WORLD) == 1) rank_in(MPI_COMM_NULL);
    return_errors();
    bad_arguments();
    user_codes();
    handlers();
    return MPI_Finalize();
}
