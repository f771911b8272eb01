/* Partitioned communication from rank 0 to rank 1. */

#include <pthread.h>

#include "check.h"

enum { THREADS = 3, GAP = -1 };

static int rank;

static MPI_Request make(int *data, int partitions, int count, MPI_Datatype type, int tag) {
    MPI_Request request;
    if (rank == 0)
        CHECK_OK(MPI_Psend_init(data, partitions, count, type, 1, tag, MPI_COMM_WORLD, MPI_INFO_NULL, &request));
    else
        CHECK_OK(MPI_Precv_init(data, partitions, count, type, 0, tag, MPI_COMM_WORLD, MPI_INFO_NULL, &request));
    return request;
}

struct share {
    MPI_Request request;
    int *data, first, partitions, count, round;
};

static void *fill_and_mark(void *argument) {
    struct share *share = argument;
    for (int part = share->partitions - 1 - share->first; part >= 0; part -= THREADS) {
        for (int i = part * share->count; i < (part + 1) * share->count; i++) share->data[i] = i + share->round;
        CHECK_OK(MPI_Pready(part, share->request));
    }
    return NULL;
}

/* Threads mark partitions while another waits. The receiver keeps every other int, and reads what has arrived. */
static void rounds(int sent_parts, int received_parts, int total) {
    MPI_Datatype spaced;
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced);
    MPI_Type_commit(&spaced);
    int *data = malloc(2 * total * sizeof(int)), parts = rank ? received_parts : sent_parts, count = total / parts;
    MPI_Request request = make(data, parts, count, rank ? spaced : MPI_INT, 3);
    MPI_Type_free(&spaced);
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < 2 * total; i++) data[i] = GAP;
        CHECK_OK(MPI_Start(&request));
        if (rank == 0) {
            pthread_t threads[THREADS];
            struct share shares[THREADS];
            for (int i = 0; i < THREADS; i++) {
                shares[i] = (struct share){request, data, i, parts, count, round};
                pthread_create(&threads[i], NULL, fill_and_mark, &shares[i]);
            }
            CHECK_OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
            for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
            continue;
        }
        for (int part = parts - 1; part >= 0; part--) {
            for (int arrived = 0; !arrived;) CHECK_OK(MPI_Parrived(request, part, &arrived));
            for (int i = part * count; i < (part + 1) * count; i++)
                if (data[2 * i] != i + round || data[2 * i + 1] != GAP) FAIL("element %d is %d", i, data[2 * i]);
        }
        MPI_Status status;
        int found;
        CHECK_OK(MPI_Wait(&request, &status));
        MPI_Get_count(&status, MPI_INT, &found);
        CHECK(status.MPI_SOURCE == 0 && status.MPI_TAG == 3 && found == total);
    }
    MPI_Request_free(&request);
    free(data);
}

/* Requests match in the order in which they were made, and a partition arrives without the others. */
static void order(void) {
    int first[2] = {1 - rank, 2 - 2 * rank}, second[2] = {3 - 3 * rank, 4 - 4 * rank}, arrived = 0;
    MPI_Request requests[2] = {make(first, 2, 1, MPI_INT, 0), make(second, 2, 1, MPI_INT, 0)};
    MPI_Start(&requests[rank]);
    MPI_Start(&requests[1 - rank]);
    if (rank == 0) {
        CHECK_OK(MPI_Pready_range(0, 1, requests[1]));
        CHECK_OK(MPI_Pready(1, requests[0]));
        CHECK_ERROR(MPI_Pready_list(2, (int[]){0, 1}, requests[0]), MPI_ERR_REQUEST, "partition 1");
        CHECK_ERROR(MPI_Pready(2, requests[0]), MPI_ERR_ARG, "no partition 2");
        CHECK_CLASS(MPI_Parrived(requests[0], 0, &arrived), MPI_ERR_REQUEST);
        MPI_Barrier(MPI_COMM_WORLD);
        CHECK_OK(MPI_Pready(0, requests[0]));
    } else {
        while (!arrived) MPI_Parrived(requests[0], 1, &arrived);
        CHECK_OK(MPI_Parrived(requests[0], 0, &arrived));
        CHECK(!arrived && first[1] == 2);
        MPI_Iprobe(0, MPI_ANY_TAG, MPI_COMM_WORLD, &arrived, MPI_STATUS_IGNORE);
        CHECK(!arrived);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    CHECK_OK(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
    CHECK(first[0] == 1 && first[1] == 2 && second[0] == 3 && second[1] == 4);
    if (rank == 0) CHECK_ERROR(MPI_Pready(0, requests[0]), MPI_ERR_REQUEST, "inactive");
    for (int i = 0; i < 2; i++) MPI_Request_free(&requests[i]);
}

/* An empty partition too arrives only once it is ready. */
static void empty(void) {
    MPI_Request sending, receiving;
    int arrived;
    MPI_Psend_init(NULL, 2, 0, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_INFO_NULL, &sending);
    MPI_Precv_init(NULL, 2, 0, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_INFO_NULL, &receiving);
    MPI_Start(&sending);
    MPI_Start(&receiving);
    MPI_Pready(0, sending);
    for (arrived = 0; !arrived;) CHECK_OK(MPI_Parrived(receiving, 0, &arrived));
    CHECK_OK(MPI_Parrived(receiving, 1, &arrived));
    CHECK(!arrived);
    MPI_Pready(1, sending);
    CHECK_OK(MPI_Waitall(2, (MPI_Request[]){sending, receiving}, MPI_STATUSES_IGNORE));
}

static void edges(void) {
    int data[4] = {rank ? GAP : 7, rank ? GAP : 7, GAP, rank ? GAP : 7}, arrived;
    MPI_Request request = make(data, rank ? 1 : 2, 2, MPI_INT, 9);
    MPI_Start(&request);
    if (rank == 0) MPI_Pready_range(0, 1, request);
    CHECK_CLASS(MPI_Wait(&request, MPI_STATUS_IGNORE), rank ? MPI_ERR_TRUNCATE : MPI_SUCCESS);
    CHECK_EQ(data[3], rank ? GAP : 7);
    MPI_Request_free(&request);

    MPI_Status status;
    MPI_Comm world = MPI_COMM_WORLD;
    CHECK_OK(MPI_Precv_init(data, 2, 2, MPI_INT, MPI_PROC_NULL, 0, world, MPI_INFO_NULL, &request));
    MPI_Start(&request);
    CHECK_OK(MPI_Parrived(request, 1, &arrived));
    CHECK_OK(MPI_Wait(&request, &status));
    CHECK(arrived && status.MPI_SOURCE == MPI_PROC_NULL);
    MPI_Request_free(&request);
    CHECK_CLASS(MPI_Precv_init(data, 1, 1, MPI_INT, MPI_ANY_SOURCE, 0, world, MPI_INFO_NULL, &request), MPI_ERR_RANK);
    CHECK_CLASS(MPI_Precv_init(data, 1, 1, MPI_INT, 0, MPI_ANY_TAG, world, MPI_INFO_NULL, &request), MPI_ERR_TAG);
    CHECK_CLASS(MPI_Psend_init(data, 1, -1, MPI_INT, 0, 0, world, MPI_INFO_NULL, &request), MPI_ERR_COUNT);
}

int main(void) {
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    return_errors();
    rank = rank_in(MPI_COMM_WORLD);
    rounds(33, 17, 33 * 17);
    rounds(1, 8, 64);
    rounds(4, 6, 12 * 20000);
    rounds(2, 2, 0);
    order();
    empty();
    edges();
    return MPI_Finalize();
}
