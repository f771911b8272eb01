/* The life of requests: the Wait and Test families, persistence, cancelling, freeing and buffers. Two ranks. */

#include <pthread.h>

#include "pattern.h"

static int rank, other;

static void send_int(int value, int tag) { MPI_Send(&value, 1, MPI_INT, other, tag, WORLD); }

static void families(void) {
    int values[4] = {0}, index, flag, count, indices[4];
    MPI_Request requests[4] = {MPI_REQUEST_NULL};
    MPI_Status status, statuses[4];
    MPI_Recv_init(values + 1, 1, MPI_INT, other, 1, WORLD, requests + 1);
    MPI_Irecv(values + 2, 1, MPI_INT, other, 2, WORLD, requests + 2);
    MPI_Irecv(values + 3, 1, MPI_INT, other, 3, WORLD, requests + 3);

    MPI_Testany(4, requests, &index, &flag, &status);
    CHECK(!flag && index == MPI_UNDEFINED);
    MPI_Testsome(4, requests, &count, indices, statuses);
    CHECK_EQ(count, 0);
    MPI_Barrier(WORLD);

    send_int(33, 3);
    do MPI_Request_get_status_any(4, requests, &index, &flag, &status);
    while (!flag);
    CHECK_EQ(index, 3);
    MPI_Request_get_status_some(4, requests, &count, indices, statuses);
    CHECK(count == 1 && indices[0] == 3);
    MPI_Request_get_status_all(4, requests, &flag, statuses);
    CHECK(!flag);
    MPI_Testall(4, requests, &flag, statuses);
    CHECK(!flag && requests[3] != MPI_REQUEST_NULL);
    MPI_Request_get_status(requests[3], &flag, &status);
    CHECK_STATUS(status, other, 3, sizeof(int));
    MPI_Waitany(4, requests, &index, &status);
    CHECK(index == 3 && values[3] == 33 && requests[3] == MPI_REQUEST_NULL);
    MPI_Barrier(WORLD);

    send_int(22, 2);
    MPI_Waitsome(4, requests, &count, indices, statuses);
    CHECK(count == 1 && indices[0] == 2 && values[2] == 22);
    CHECK_STATUS(statuses[0], other, 2, sizeof(int));

    /* Only null and inactive requests are left. */
    MPI_Waitany(4, requests, &index, &status);
    CHECK_EQ(index, MPI_UNDEFINED);
    CHECK_STATUS(status, MPI_ANY_SOURCE, MPI_ANY_TAG, 0);
    MPI_Waitsome(4, requests, &count, indices, statuses);
    CHECK_EQ(count, MPI_UNDEFINED);

    for (int round = 0; round < 3; round++) {
        MPI_Startall(1, requests + 1);
        CHECK_ERROR(MPI_Start(requests + 1), MPI_ERR_REQUEST, "active");
        send_int(round, 1);
        do MPI_Testall(4, requests, &flag, statuses);
        while (!flag);
        CHECK(values[1] == round && requests[1] != MPI_REQUEST_NULL);
        CHECK_STATUS(statuses[1], other, 1, sizeof(int));
    }
    MPI_Request_free(requests + 1);
}

static int was_cancelled(MPI_Request *request) {
    MPI_Status status;
    int flag;
    MPI_Cancel(request);
    MPI_Wait(request, &status);
    MPI_Test_cancelled(&status, &flag);
    return flag;
}

/* A send to this rank is withdrawn by the time that MPI_Cancel returns. */
static void cancelling_own(void) {
    int flag;
    MPI_Request request;
    MPI_Status status;
    MPI_Issend(NULL, 0, MPI_BYTE, 0, 9, MPI_COMM_SELF, &request);
    MPI_Probe(0, 9, MPI_COMM_SELF, &status);
    MPI_Cancel(&request);
    MPI_Request_get_status(request, &flag, &status);
    CHECK(flag);
    MPI_Test_cancelled(&status, &flag);
    CHECK(flag);
    MPI_Request_free(&request);
}

/* A short message that this rank has sent itself is in the buffer when its receive has been started. */
static void receiving_own(void) {
    int sent = 7, received = 0;
    MPI_Request requests[2];
    MPI_Message message;
    MPI_Issend(&sent, 1, MPI_INT, 0, 9, MPI_COMM_SELF, &requests[0]);
    MPI_Mprobe(0, 9, MPI_COMM_SELF, &message, MPI_STATUS_IGNORE);
    MPI_Imrecv(&received, 1, MPI_INT, &message, &requests[1]);
    CHECK_EQ(received, sent);
    CHECK_OK(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
}

static void cancelling(void) {
    int value = 0, flag;
    MPI_Request request;
    MPI_Irecv(&value, 1, MPI_INT, other, 5, WORLD, &request);
    CHECK(was_cancelled(&request));
    MPI_Issend(&value, 1, MPI_INT, other, 6, WORLD, &request);
    CHECK(was_cancelled(&request));
    MPI_Barrier(WORLD);
    MPI_Iprobe(other, 6, WORLD, &flag, MPI_STATUS_IGNORE);
    CHECK(!flag);

    /* The cancelled receive takes nothing, and one that has matched cannot be cancelled. */
    MPI_Irecv(&value, 1, MPI_INT, other, 5, WORLD, &request);
    MPI_Ssend(&(int){55}, 1, MPI_INT, other, 5, WORLD);
    MPI_Barrier(WORLD);
    CHECK(!was_cancelled(&request));
    CHECK_EQ(value, 55);
}

static void freeing_an_active_send(void) {
    unsigned char *out = filled(MIB, rank), *in = malloc(MIB);
    MPI_Request request;
    MPI_Isend(out, MIB, MPI_BYTE, other, 7, WORLD, &request);
    MPI_Request_free(&request);
    CHECK(request == MPI_REQUEST_NULL);
    MPI_Recv(in, MIB, MPI_BYTE, other, 7, WORLD, MPI_STATUS_IGNORE);
    CHECK_FILLED(in, MIB, other);
    MPI_Barrier(WORLD);
    free(out);
    free(in);
}

static void buffers(void) {
    /* Too long to be sent before its receive is posted, on either transport. */
    enum { LONG = 5 << 20, ROOM = 2 * (LONG + MPI_BSEND_OVERHEAD) };
    unsigned char *data = filled(LONG, rank), *space = malloc(ROOM), *given_back;
    int size;
    MPI_Comm comm;
    MPI_Request flushed;
    MPI_Comm_dup(WORLD, &comm);
    CHECK_ERROR(MPI_Bsend(data, 1, MPI_BYTE, other, 0, comm), MPI_ERR_BUFFER, "MPI_Buffer_attach");
    MPI_Comm_attach_buffer(comm, space, ROOM);
    CHECK_CLASS(MPI_Comm_attach_buffer(comm, space, ROOM), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Bsend(data, 1, MPI_BYTE, other, 0, WORLD), MPI_ERR_BUFFER);
    for (int round = 0; round < 3; round++) {
        for (int tag = 0; tag < 2; tag++) {
            fill(data, LONG, rank + tag);
            CHECK_OK(MPI_Bsend(data, LONG, MPI_BYTE, other, tag, comm));
        }
        CHECK_ERROR(MPI_Bsend(data, LONG, MPI_BYTE, other, 0, comm), MPI_ERR_BUFFER, "does not fit");
        MPI_Comm_iflush_buffer(comm, &flushed);
        MPI_Barrier(WORLD);
        for (int tag = 1; tag >= 0; tag--) {
            MPI_Recv(data, LONG, MPI_BYTE, other, tag, comm, MPI_STATUS_IGNORE);
            CHECK_FILLED(data, LONG, other + tag);
        }
        MPI_Wait(&flushed, MPI_STATUS_IGNORE);
    }
    MPI_Comm_flush_buffer(comm);
    MPI_Comm_detach_buffer(comm, &given_back, &size);
    CHECK(given_back == space && size == ROOM);

    /* Once a buffer is detached, or its communicator freed, its messages have left it. */
    for (int on_comm = 0; on_comm < 2; on_comm++) {
        on_comm ? MPI_Comm_attach_buffer(comm, space, ROOM) : MPI_Buffer_attach(space, ROOM);
        fill(data, LONG, rank);
        if (rank == 0) MPI_Bsend(data, LONG, MPI_BYTE, 1, 0, comm);
        else pause_ms(10), MPI_Recv(data, LONG, MPI_BYTE, 0, 0, comm, MPI_STATUS_IGNORE);
        on_comm ? MPI_Comm_free(&comm) : MPI_Buffer_detach(&given_back, &size);
        memset(space, 0, ROOM);
        CHECK_FILLED(data, LONG, 0);
    }
    free(data);
    free(space);
}

typedef struct {
    MPI_Request request;
    int queries, frees, cancels, result;
} Work;

static int query(void *state, MPI_Status *status) {
    Work *work = state;
    work->queries++;
    MPI_Status_set_source(status, 11);
    MPI_Status_set_tag(status, 12);
    MPI_Status_set_elements(status, MPI_BYTE, 13);
    MPI_Status_set_cancelled(status, work->cancels);
    return work->result;
}

static int release(void *state) { return ((Work *)state)->frees++; }

static int cancel(void *state, int complete) { return ((Work *)state)->cancels++ + complete; }

static void *complete_later(void *state) {
    pause_ms(30);
    MPI_Grequest_complete(((Work *)state)->request);
    return NULL;
}

static void generalised(void) {
    Work work = {0};
    MPI_Status status;
    MPI_Request copy;
    pthread_t thread;
    int flag;
    MPI_Grequest_start(query, release, cancel, &work, &work.request);
    MPI_Test(&work.request, &flag, &status);
    CHECK(!flag);
    CHECK_OK(MPI_Cancel(&work.request));
    pthread_create(&thread, NULL, complete_later, &work);
    copy = work.request;
    MPI_Wait(&copy, &status);
    pthread_join(thread, NULL);
    CHECK_STATUS(status, 11, 12, 13);
    MPI_Test_cancelled(&status, &flag);
    CHECK(flag && work.queries == 1 && work.frees == 1);

    work = (Work){0};
    MPI_Grequest_start(query, release, cancel, &work, &work.request);
    copy = work.request;
    MPI_Request_free(&copy);
    CHECK_EQ(work.frees, 0);
    MPI_Grequest_complete(work.request);
    CHECK(work.queries == 0 && work.frees == 1);

    work = (Work){.result = MPI_ERR_IO};
    MPI_Grequest_start(query, release, cancel, &work, &work.request);
    MPI_Grequest_complete(work.request);
    CHECK_CLASS(MPI_Wait(&work.request, &status), MPI_ERR_IO);
}

int main(void) {
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    rank = rank_in(WORLD), other = 1 - rank;
    return_errors();
    families();
    cancelling();
    cancelling_own();
    receiving_own();
    freeing_an_active_send();
    buffers();
    generalised();
    return MPI_Finalize();
}
