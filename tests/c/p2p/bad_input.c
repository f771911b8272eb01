/* Wrong arguments and short buffers give the standard's class and name the values. Two ranks. */

#include "pattern.h"

static int rank, other;

static void arguments(void) {
    int value;
    MPI_Datatype raw;
    MPI_Request request, stale;
    MPI_Message message = MPI_MESSAGE_NULL;
    MPI_Type_contiguous(2, MPI_INT, &raw);
    CHECK_ERROR(MPI_Send(&value, 1, MPI_INT, 2, 0, WORLD), MPI_ERR_RANK, "MPI_Send: invalid rank: the destination is 2");
    CHECK_ERROR(MPI_Send(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD), MPI_ERR_RANK, "MPI_ANY_SOURCE");
    CHECK_ERROR(MPI_Irecv(&value, 1, MPI_INT, -7, 0, WORLD, &request), MPI_ERR_RANK, "MPI_Irecv: invalid rank: the source is -7");
    CHECK_ERROR(MPI_Send(&value, 1, MPI_INT, 0, MPI_ANY_TAG, WORLD), MPI_ERR_TAG, "MPI_ANY_TAG");
    CHECK_ERROR(MPI_Probe(0, -9, WORLD, MPI_STATUS_IGNORE), MPI_ERR_TAG, "-9");
    CHECK_ERROR(MPI_Send(&value, -3, MPI_INT, 0, 0, WORLD), MPI_ERR_COUNT, "-3");
    CHECK_CLASS(MPI_Send_c(&value, 1LL << 62, MPI_INT, 0, 0, WORLD), MPI_ERR_COUNT);
    CHECK_ERROR(MPI_Send(&value, 1, raw, 0, 0, WORLD), MPI_ERR_TYPE, "commit");
    CHECK_CLASS(MPI_Send(&value, 1, MPI_DATATYPE_NULL, 0, 0, WORLD), MPI_ERR_TYPE);
    CHECK_CLASS(MPI_Send(NULL, 1, MPI_INT, 0, 0, WORLD), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Send(&value, 1, MPI_INT, 0, 0, MPI_COMM_NULL), MPI_ERR_COMM);
    CHECK_CLASS(MPI_Send_init(&value, 1, MPI_INT, 5, 0, WORLD, &request), MPI_ERR_RANK);
    CHECK_CLASS(MPI_Mrecv(&value, 1, MPI_INT, &message, MPI_STATUS_IGNORE), MPI_ERR_REQUEST);
    CHECK_CLASS(MPI_Waitall(-1, &request, MPI_STATUSES_IGNORE), MPI_ERR_COUNT);

    /* A failed exchange leaves no receive behind to take the next message. */
    CHECK_CLASS(MPI_Sendrecv(&rank, 1, MPI_INT, 9, 0, &value, 1, MPI_INT, rank, 0, WORLD, MPI_STATUS_IGNORE), MPI_ERR_RANK);
    MPI_Irecv(&value, 1, MPI_INT, rank, 0, WORLD, &request);
    CHECK_ERROR(MPI_Start(&request), MPI_ERR_REQUEST, "not persistent");
    MPI_Send(&rank, 1, MPI_INT, rank, 0, WORLD);
    stale = request;
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_CLASS(MPI_Wait(&stale, MPI_STATUS_IGNORE), MPI_ERR_REQUEST);
    CHECK_CLASS(MPI_Request_free(&request), MPI_ERR_REQUEST);
    MPI_Type_free(&raw);
}

/* An empty message needs no type, and a short one must end between two values. */
static void short_messages(void) {
    int in[5] = {0}, out[2] = {7, 8};
    MPI_Datatype spaced;
    MPI_Status status;
    CHECK_OK(MPI_Sendrecv(NULL, 0, MPI_DATATYPE_NULL, other, 4, NULL, 0, MPI_DATATYPE_NULL, other, 4, WORLD, &status));
    CHECK_STATUS(status, other, 4, 0);
    MPI_Type_vector(3, 1, 2, MPI_INT, &spaced);
    MPI_Type_commit(&spaced);
    CHECK_ERROR(MPI_Sendrecv(out, 6, MPI_BYTE, other, 4, in, 1, spaced, other, 4, WORLD, &status), MPI_ERR_TYPE,
                "sent 6 bytes with tag 4, which end inside");
    CHECK_OK(MPI_Sendrecv(out, 2, MPI_INT, other, 4, in, 1, spaced, other, 4, WORLD, &status));
    CHECK(in[0] == 7 && in[2] == 8 && in[4] == 0);
    MPI_Type_free(&spaced);
}

static void truncation(int bytes, int unexpected) {
    int room = bytes / 2;
    unsigned char *out = filled(bytes, rank), *in = calloc(bytes, 1);
    char phrase[100];
    MPI_Request requests[2];
    MPI_Status status;
    if (!unexpected) MPI_Irecv(in, room, MPI_BYTE, other, 5, WORLD, requests), MPI_Barrier(WORLD);
    MPI_Isend(out, bytes, MPI_BYTE, other, 5, WORLD, requests + 1);
    if (unexpected) MPI_Probe(other, 5, WORLD, &status), MPI_Irecv(in, room, MPI_BYTE, other, 5, WORLD, requests);
    snprintf(phrase, sizeof phrase, "rank %d sent %d bytes with tag 5, but the buffer holds %d", other, bytes, room);
    CHECK_ERROR(MPI_Wait(requests, &status), MPI_ERR_TRUNCATE, phrase);
    CHECK_STATUS(status, other, 5, room);
    CHECK_OK(MPI_Wait(requests + 1, MPI_STATUS_IGNORE));
    CHECK_FILLED(in, room, other);
    for (int at = room; at < bytes; at++) CHECK_EQ(in[at], 0);
    free(out);
    free(in);
}

/* The error goes to the handler of the request's communicator, and each status says how its request ended. */
static void error_in_status(void) {
    int values[3] = {0};
    MPI_Comm comm;
    MPI_Request requests[3];
    MPI_Status statuses[3];
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_ARE_FATAL);
    for (int i = 0; i < 3; i++) {
        statuses[i].MPI_ERROR = -1;
        MPI_Irecv(values + i, 1, MPI_INT, other, i, comm, requests + i);
        MPI_Send((int[]){1, 2}, i == 1 ? 2 : 1, MPI_INT, other, i, comm);
    }
    CHECK_ERROR(MPI_Waitall(3, requests, statuses), MPI_ERR_IN_STATUS, "request 1");
    for (int i = 0; i < 3; i++) CHECK_CLASS(statuses[i].MPI_ERROR, i == 1 ? MPI_ERR_TRUNCATE : MPI_SUCCESS);
    MPI_Comm_free(&comm);
}

static int handled_class;

static void note_class(MPI_Comm *comm, int *code, ...) {
    (void)comm;
    MPI_Error_class(*code, &handled_class);
}

/* The call returns MPI_ERR_IN_STATUS, but a user's handler gets the code of the request. */
static void error_in_status_for_a_handler(void) {
    int value;
    MPI_Comm comm;
    MPI_Errhandler handler;
    MPI_Request request;
    MPI_Status status;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_create_errhandler(note_class, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    MPI_Irecv(&value, 1, MPI_INT, other, 0, comm, &request);
    MPI_Send((int[]){1, 2}, 2, MPI_INT, other, 0, comm);
    CHECK_CLASS(MPI_Waitall(1, &request, &status), MPI_ERR_IN_STATUS);
    CHECK_EQ(handled_class, MPI_ERR_TRUNCATE);
    MPI_Errhandler_free(&handler);
    MPI_Comm_free(&comm);
}

int main(void) {
    MPI_Init(NULL, NULL);
    rank = rank_in(WORLD), other = 1 - rank;
    return_errors();
    arguments();
    long sizes[] = SIZES;
    for (int i = 1; i < COUNT_OF(sizes); i++) truncation(sizes[i], 0), truncation(sizes[i], 1);
    short_messages();
    error_in_status();
    error_in_status_for_a_handler();
    return MPI_Finalize();
}
