/* What differs most in Open MPI's ABI: handles, sentinels, the status, error codes and limits. It is built with Open
 * MPI's mpi.h. */
#include "foreign.h"

#include <mpi-ext.h>
#include <stdint.h>

#define WORLD MPI_COMM_WORLD

static int rank, size;

static void messages(void) {
    check_sentinels_and_statuses(-3);

    int data[3] = {rank, 1, 2}, got[4];
    MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    CHECK_OK(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));

    MPI_Message message;
    CHECK_OK(MPI_Mprobe(MPI_PROC_NULL, 0, WORLD, &message, MPI_STATUS_IGNORE));
    CHECK(message == MPI_MESSAGE_NO_PROC);
    CHECK_OK(MPI_Mrecv(got, 1, MPI_INT, &message, MPI_STATUS_IGNORE));
    MPI_Isend(data, 3, MPI_INT, 0, 1, MPI_COMM_SELF, requests);
    CHECK_OK(MPI_Mprobe(0, 1, MPI_COMM_SELF, &message, MPI_STATUS_IGNORE));
    message = MPI_Message_f2c(MPI_Message_c2f(message));
    CHECK_OK(MPI_Mrecv(got, 3, MPI_INT, &message, MPI_STATUS_IGNORE));
    CHECK(message == MPI_MESSAGE_NULL && got[2] == 2);
    MPI_Wait(requests, MPI_STATUS_IGNORE);

    double pairs[2][4] = {{rank, 1, 2, 3}, {4, 5, 6, rank}};
    CHECK_OK(MPI_Bcast(pairs, 2, MPI_2DOUBLE_COMPLEX, 1, WORLD));
    CHECK(pairs[0][0] == 1 && pairs[1][3] == 1);
}

/* The handle that the last callback got. */
static void *seen;

static void add(void *in, void *inout, int *count, MPI_Datatype *datatype) {
    seen = *datatype;
    for (int i = 0; i < *count; i++) ((int *)inout)[i] += ((int *)in)[i];
}

static int on_delete(MPI_Comm comm, int keyval, void *value, void *state) {
    (void)keyval, (void)value, (void)state;
    seen = comm;
    return MPI_SUCCESS;
}

static void on_comm_error(MPI_Comm *comm, int *code, ...) { (void)code, seen = *comm; }
static void on_file_error(MPI_File *file, int *code, ...) { (void)code, seen = *file; }

/* Handles come back from the library as the program knows them. */
static void returned_handles(void) {
    int one = 1, sum = 2, keyval, flag;
    MPI_Op op;
    MPI_Op_create(add, 1, &op);
    CHECK_OK(MPI_Reduce_local(&one, &sum, 1, MPI_INT, op));
    MPI_Op_free(&op);
    CHECK(sum == 3 && seen == MPI_INT && op == MPI_OP_NULL);

    MPI_Comm copy, freed;
    int *found;
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, on_delete, &keyval, NULL);
    MPI_Comm_set_attr(WORLD, keyval, &one);
    MPI_Comm_dup(WORLD, &copy);
    MPI_Comm_get_attr(copy, keyval, &found, &flag);
    CHECK(flag && found == &one && MPI_Comm_f2c(MPI_Comm_c2f(copy)) == copy);
    freed = copy;
    MPI_Comm_free(&copy);
    CHECK(seen == freed && copy == MPI_COMM_NULL);
    CHECK_CLASS(MPI_Barrier(freed), MPI_ERR_COMM);
    MPI_Comm_delete_attr(WORLD, keyval);
    CHECK(seen == WORLD);

    MPI_Errhandler handler;
    MPI_Comm_get_errhandler(WORLD, &handler);
    CHECK(handler == MPI_ERRORS_RETURN);
    MPI_Comm_create_errhandler(on_comm_error, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, handler);
    MPI_Send(&one, 1, MPI_INT, 1, 0, MPI_COMM_SELF);
    CHECK(seen == MPI_COMM_SELF);
    return_errors();

    MPI_File file;
    MPI_File_create_errhandler(on_file_error, &handler);
    MPI_File_set_errhandler(MPI_FILE_NULL, handler);
    CHECK_CLASS(MPI_File_open(MPI_COMM_SELF, "/no/such/file", MPI_MODE_RDONLY, MPI_INFO_NULL, &file), MPI_ERR_NO_SUCH_FILE);
    CHECK(seen == MPI_FILE_NULL);
    CHECK_OK(MPI_File_open(MPI_COMM_SELF, "/proc/self/exe", MPI_MODE_RDONLY, MPI_INFO_NULL, &file));
    MPI_File_call_errhandler(file, MPI_ERR_IO);
    CHECK(seen == file && MPI_File_f2c(MPI_File_c2f(file)) == file);
    CHECK_OK(MPI_File_close(&file));
    CHECK(file == MPI_FILE_NULL);
}

static void junk_handles(void) {
    for (uintptr_t junk = 0; junk < 4096; junk++) {
        CHECK_CLASS(MPI_Barrier((MPI_Comm)junk), MPI_ERR_COMM);
        CHECK_EQ(MPI_Comm_c2f((MPI_Comm)junk), -1);
    }
    CHECK_CLASS(MPI_Barrier((MPI_Comm)MPI_INT), MPI_ERR_COMM);
    CHECK_CLASS(MPI_Barrier((MPI_Comm)((char *)WORLD + 8)), MPI_ERR_COMM);
    CHECK_CLASS(MPI_Barrier((MPI_Comm)UINTPTR_MAX), MPI_ERR_COMM);
    CHECK_ERROR(MPI_Barrier(MPI_COMM_NULL), MPI_ERR_COMM, "MPI_COMM_NULL");
    for (int junk = -1; junk < 4096; junk++) {
        if (junk != 0 && junk != 1) CHECK_CLASS(MPI_Barrier(MPI_Comm_f2c(junk)), MPI_ERR_COMM);
    }
}

/* Programs built for Open MPI compare a code with a class. */
static void errors(void) {
    CHECK_EQ(MPI_Send(&rank, 1, MPI_INT, size, 0, WORLD), MPI_ERR_RANK);
    CHECK_ERROR(MPI_ERR_RANK, MPI_ERR_RANK, "MPI_Send");
    CHECK_EQ(MPI_Comm_set_errhandler(WORLD, MPI_ERRHANDLER_NULL), MPI_ERR_ARG);
    CHECK_CLASS(MPI_ERR_REVOKED, MPI_ERR_REVOKED);
}

static void info_limits(void) {
    char key[MPI_MAX_INFO_KEY], text[MPI_MAX_INFO_VAL + 2] = {0};
    int count, length, flag;
    MPI_Info info;
    MPI_Comm_get_info(WORLD, &info);
    MPI_Info_get_nkeys(info, &count);
    CHECK(count > 0);
    for (int n = 0; n < count; n++) {
        MPI_Info_get_nthkey(info, n, key);
        MPI_Info_get_valuelen(info, key, &length, &flag);
        CHECK(flag);
    }
    memset(text, 'x', MPI_MAX_INFO_VAL + 1);
    CHECK_CLASS(MPI_Info_set(info, "key", text), MPI_ERR_INFO_VALUE);
    MPI_Info_free(&info);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    return_errors();
    rank = rank_in(WORLD), size = size_of(WORLD);
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Get_library_version(version, &length);
    CHECK(strncmp(version, "rmpi", 4) == 0 && size > 1 && !MPIX_Query_cuda_support());
    messages();
    returned_handles();
    junk_handles();
    errors();
    info_limits();
    return MPI_Finalize();
}
