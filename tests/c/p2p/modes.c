/* Every send mode at every protocol's size, wildcards, order, null processes and messages to self. */

#include "pattern.h"

static int rank, size, next, previous;

typedef int Start(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);
typedef int Send(const void *, int, MPI_Datatype, int, int, MPI_Comm);

static void around_the_ring(int bytes) {
    Send *blocking[] = {MPI_Send, MPI_Ssend, MPI_Rsend, MPI_Bsend};
    Start *immediate[] = {MPI_Isend, MPI_Issend, MPI_Irsend, MPI_Ibsend};
    Start *persistent[] = {MPI_Send_init, MPI_Ssend_init, MPI_Rsend_init, MPI_Bsend_init};
    unsigned char *out = malloc(bytes + 1), *in = filled(bytes + 1, 0);
    for (int tag = 0; tag < 12; tag++) {
        MPI_Request receive, send = MPI_REQUEST_NULL;
        MPI_Status status;
        fill(out, bytes, rank + tag);
        MPI_Irecv(in, bytes + 1, MPI_BYTE, tag % 2 ? previous : MPI_ANY_SOURCE, tag % 3 ? tag : MPI_ANY_TAG, WORLD,
                  &receive);
        MPI_Barrier(WORLD);
        if (tag < 4) blocking[tag](out, bytes, MPI_BYTE, next, tag, WORLD);
        else (tag < 8 ? immediate : persistent)[tag % 4](out, bytes, MPI_BYTE, next, tag, WORLD, &send);
        if (tag >= 8) MPI_Start(&send);
        MPI_Wait(&send, MPI_STATUS_IGNORE);
        CHECK_EQ(send != MPI_REQUEST_NULL, tag >= 8);
        if (tag >= 8) MPI_Request_free(&send);
        MPI_Wait(&receive, &status);
        CHECK_STATUS(status, previous, tag, bytes);
        CHECK_FILLED(in, bytes, previous + tag);
        CHECK_EQ(in[bytes], byte_at(bytes, 0));
    }
    free(out);
    free(in);
}

static void exchanges(int bytes) {
    unsigned char *out = filled(bytes, rank), *in = malloc(bytes + 1);
    MPI_Status status;
    MPI_Request request;
    MPI_Sendrecv(out, bytes, MPI_BYTE, next, 1, in, bytes, MPI_BYTE, previous, 1, WORLD, &status);
    CHECK_STATUS(status, previous, 1, bytes);
    CHECK_FILLED(in, bytes, previous);
    MPI_Isendrecv_c(out, bytes, MPI_BYTE, previous, 2, in, bytes, MPI_BYTE, next, 2, WORLD, &request);
    MPI_Wait(&request, &status);
    CHECK_STATUS(status, next, 2, bytes);
    CHECK_FILLED(in, bytes, next);
    MPI_Sendrecv_replace(out, bytes, MPI_BYTE, next, 3, previous, 3, WORLD, &status);
    CHECK_FILLED(out, bytes, previous);
    MPI_Isendrecv_replace(out, bytes, MPI_BYTE, previous, 4, next, 4, WORLD, &request);
    MPI_Wait(&request, &status);
    CHECK_STATUS(status, next, 4, bytes);
    CHECK_FILLED(out, bytes, rank);
    free(out);
    free(in);
}

/* Three bytes in every five leave as they are and arrive as every other byte, with the gaps untouched. */
static void between_layouts(int blocks) {
    MPI_Datatype threes, singles;
    MPI_Type_vector(blocks, 3, 5, MPI_BYTE, &threes);
    MPI_Type_create_resized(MPI_BYTE, 0, 2, &singles);
    MPI_Type_commit(&threes);
    MPI_Type_commit(&singles);
    unsigned char *out = filled(5L * blocks, rank), *in = calloc(6, blocks + 1);
    MPI_Request requests[2];
    MPI_Isend(out, 1, threes, next, 0, WORLD, requests);
    MPI_Irecv(in, 3 * blocks, singles, previous, 0, WORLD, requests + 1);
    MPI_Type_free(&threes);
    MPI_Type_free(&singles);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    for (long at = 0; at < 3L * blocks; at++) {
        CHECK_EQ(in[2 * at], byte_at(at / 3 * 5 + at % 3, previous));
        CHECK_EQ(in[2 * at + 1], 0);
    }
    free(out);
    free(in);
}

static void a_synchronous_send_waits_for_its_receive(void) {
    MPI_Request request;
    int done;
    MPI_Issend(NULL, 0, MPI_INT, next, 9, WORLD, &request);
    MPI_Probe(previous, 9, WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    CHECK(!done);
    MPI_Barrier(WORLD);
    MPI_Recv(NULL, 0, MPI_INT, previous, 9, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* Receives with and without wildcards take messages in the order of posting, however many there are. */
static void deep_queues(void) {
    enum { DEPTH = 10000 };
    static int values[DEPTH];
    static MPI_Request requests[DEPTH];
    for (int i = 0; i < DEPTH; i++)
        MPI_Irecv(values + i, 1, MPI_INT, i % 4 == 1 ? MPI_ANY_SOURCE : previous, i / 2, WORLD, requests + i);
    for (int i = DEPTH - 1; i >= 0; i--) MPI_Send(&(int){i ^ 1}, 1, MPI_INT, next, i / 2, WORLD);
    MPI_Waitall(DEPTH, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < DEPTH; i++) CHECK_EQ(values[i], i);
}

static void null_process(void) {
    MPI_Status status;
    MPI_Request requests[2];
    int value = 5;
    MPI_Ssend(&value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD);
    MPI_Recv(&value, 1, MPI_INT, MPI_PROC_NULL, 3, WORLD, &status);
    CHECK_STATUS(status, MPI_PROC_NULL, MPI_ANY_TAG, 0);
    MPI_Isend(&value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, requests);
    MPI_Irecv(&value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, requests + 1);
    MPI_Wait(requests, MPI_STATUS_IGNORE);
    MPI_Wait(requests + 1, &status);
    CHECK_STATUS(status, MPI_PROC_NULL, MPI_ANY_TAG, 0);
    CHECK_EQ(value, 5);
}

int main(void) {
    MPI_Init(NULL, NULL);
    rank = rank_in(WORLD), size = size_of(WORLD);
    next = (rank + 1) % size, previous = (rank + size - 1) % size;
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    long sizes[] = SIZES;
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        around_the_ring(sizes[i]);
        exchanges(sizes[i]);
        between_layouts(sizes[i] / 3);
    }
    a_synchronous_send_waits_for_its_receive();
    deep_queues();
    null_process();
    return MPI_Finalize();
}
