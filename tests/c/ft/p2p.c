/* Every form of point-to-point with a rank that dies. Three ranks: 2 dies, and 1 helps 0. */

#include "ft.h"

#define WORLD MPI_COMM_WORLD
#define FAILED MPIX_ERR_PROC_FAILED
#define PENDING MPIX_ERR_PROC_FAILED_PENDING

enum { HELPER = 1, VICTIM = 2 };
enum { WHOLE, PROBED, LOST, UNSENT, GO, ANYONE };

static int data[LONG], room[LONG];

static void victim(void) {
    MPI_Request requests[2];
    int value = 42;
    MPI_Send(&value, 1, MPI_INT, 0, WHOLE, WORLD);
    MPI_Isend(data, LONG, MPI_INT, 0, PROBED, WORLD, &requests[0]);
    MPI_Isend(data, LONG, MPI_INT, 0, LOST, WORLD, &requests[1]);
    MPI_Send(&value, 1, MPI_INT, 0, LOST, WORLD);
    MPI_Recv(NULL, 0, MPI_INT, 0, GO, WORLD, MPI_STATUS_IGNORE);
    die_if(1);
}

static void under_way(void) {
    MPI_Request requests[6], freed;
    MPI_Status statuses[6];
    MPI_Message message;
    int value = 0, parts[4];
    CHECK_OK(MPI_Mprobe(VICTIM, PROBED, WORLD, &message, MPI_STATUS_IGNORE));
    MPI_Irecv(&value, 1, MPI_INT, VICTIM, UNSENT, WORLD, &requests[0]);
    MPI_Issend(data, 1, MPI_INT, VICTIM, UNSENT, WORLD, &requests[1]);
    MPI_Isend(data, LONG, MPI_INT, VICTIM, UNSENT, WORLD, &requests[2]);
    MPI_Recv_init(room, 1, MPI_INT, VICTIM, UNSENT, WORLD, &requests[3]);
    MPI_Precv_init(parts, 2, 2, MPI_INT, VICTIM, UNSENT, WORLD, MPI_INFO_NULL, &requests[4]);
    MPI_Startall(2, &requests[3]);
    MPI_Isendrecv(data, 1, MPI_INT, MPI_PROC_NULL, 0, room + 1, 1, MPI_INT, VICTIM, UNSENT, WORLD, &requests[5]);
    MPI_Issend(data, 1, MPI_INT, VICTIM, UNSENT, WORLD, &freed);
    MPI_Request_free(&freed);
    MPI_Send(NULL, 0, MPI_INT, VICTIM, GO, WORLD);

    CHECK_ERROR(MPI_Probe(VICTIM, UNSENT, WORLD, MPI_STATUS_IGNORE), FAILED, "rank 2 on");
    CHECK_EQ(count_failed(WORLD), 1);
    CHECK_EQ(MPI_Waitall(6, requests, statuses), MPI_ERR_IN_STATUS);
    for (int at = 0; at < 6; at++) CHECK_EQ(statuses[at].MPI_ERROR, FAILED);
    CHECK_EQ(statuses[0].MPI_SOURCE, VICTIM);
    MPI_Request_free(&requests[3]);
    MPI_Request_free(&requests[4]);
    CHECK_EQ(MPI_Mrecv(room, LONG, MPI_INT, &message, MPI_STATUS_IGNORE), FAILED);

    /* What came whole is still there, but nothing takes the place of a message that is lost. */
    CHECK_OK(MPI_Recv(&value, 1, MPI_INT, VICTIM, WHOLE, WORLD, MPI_STATUS_IGNORE));
    CHECK_EQ(value, 42);
    CHECK_EQ(MPI_Recv(room, LONG, MPI_INT, VICTIM, LOST, WORLD, MPI_STATUS_IGNORE), FAILED);
}

static void begun_later(void) {
    MPI_Request request;
    MPI_Message message;
    int flag = 0;
    CHECK_EQ(MPI_Send(data, 1, MPI_INT, VICTIM, 0, WORLD), FAILED);
    CHECK_EQ(MPI_Ssend(data, LONG, MPI_INT, VICTIM, 0, WORLD), FAILED);
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    CHECK_EQ(MPI_Bsend(data, 1, MPI_INT, VICTIM, 0, WORLD), FAILED);
    CHECK_EQ(MPI_Sendrecv_replace(room, 1, MPI_INT, VICTIM, 0, VICTIM, 0, WORLD, MPI_STATUS_IGNORE), FAILED);
    CHECK_EQ(MPI_Iprobe(VICTIM, 0, WORLD, &flag, MPI_STATUS_IGNORE), FAILED);
    CHECK_EQ(MPI_Mprobe(VICTIM, 0, WORLD, &message, MPI_STATUS_IGNORE), FAILED);
    /* A call that only starts an operation leaves the error to its completion. */
    CHECK_OK(MPI_Isend(data, 1, MPI_INT, VICTIM, 0, WORLD, &request));
    CHECK_OK(MPI_Cancel(&request));
    CHECK_EQ(MPI_Test(&request, &flag, MPI_STATUS_IGNORE), FAILED);
    CHECK(flag && request == MPI_REQUEST_NULL);
}

static void from_any_source(void) {
    MPI_Request requests[3];
    MPI_Status status, statuses[2];
    MPI_Group acknowledged;
    int values[3] = {0}, flag = 1, index, count;
    CHECK_ERROR(MPI_Recv(values, 1, MPI_INT, MPI_ANY_SOURCE, ANYONE, WORLD, &status), FAILED, "ack_failed");
    CHECK_EQ(MPI_Probe(MPI_ANY_SOURCE, ANYONE, WORLD, &status), FAILED);
    CHECK_OK(MPI_Irecv(&values[0], 1, MPI_INT, MPI_ANY_SOURCE, ANYONE, WORLD, &requests[0]));
    CHECK_OK(MPI_Recv_init(&values[1], 1, MPI_INT, MPI_ANY_SOURCE, ANYONE, WORLD, &requests[1]));
    CHECK_OK(MPI_Start(&requests[1]));
    CHECK_OK(MPI_Irecv(&values[2], 1, MPI_INT, MPI_ANY_SOURCE, ANYONE, WORLD, &requests[2]));
    for (int at = 0; at < 3; at++) CHECK_EQ(MPI_Wait(&requests[at], &status), PENDING);
    CHECK_EQ(MPI_Test(&requests[0], &flag, &status), PENDING);
    CHECK(!flag);
    CHECK_EQ(MPI_Waitany(2, requests, &index, &status), PENDING);
    CHECK_EQ(MPI_Waitall(2, requests, statuses), MPI_ERR_IN_STATUS);
    CHECK(statuses[0].MPI_ERROR == PENDING && statuses[1].MPI_ERROR == PENDING);
    CHECK_OK(MPI_Cancel(&requests[2]));
    CHECK_OK(MPI_Wait(&requests[2], &status));
    MPI_Test_cancelled(&status, &flag);
    CHECK(flag);

    CHECK_OK(MPIX_Comm_ack_failed(WORLD, 0, &count));
    CHECK_EQ(count, 0);
    CHECK_CLASS(MPIX_Comm_ack_failed(WORLD, -1, &count), MPI_ERR_ARG);
    CHECK_OK(MPIX_Comm_failure_ack(WORLD));
    CHECK_OK(MPIX_Comm_failure_get_acked(WORLD, &acknowledged));
    CHECK_EQ(world_rank(acknowledged, 0), VICTIM);
    MPI_Group_free(&acknowledged);
    CHECK_OK(MPI_Send(NULL, 0, MPI_INT, HELPER, GO, WORLD));
    CHECK_OK(MPI_Waitall(2, requests, statuses));
    CHECK(values[0] == 1 && values[1] == 2 && statuses[1].MPI_SOURCE == HELPER);
    CHECK(requests[0] == MPI_REQUEST_NULL);
    MPI_Request_free(&requests[1]);
}

int main(void) {
    start();
    if (rank == VICTIM) victim();
    if (rank == HELPER) {
        CHECK_OK(MPI_Recv(NULL, 0, MPI_INT, 0, GO, WORLD, MPI_STATUS_IGNORE));
        for (int value = 1; value <= 2; value++) CHECK_OK(MPI_Send(&value, 1, MPI_INT, 0, ANYONE, WORLD));
    } else {
        under_way();
        begun_later();
        from_any_source();
    }
    return finish();
}
