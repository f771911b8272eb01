/* Threads probe for messages of every size in all four ways. Rank 0 sends, and rank 1 receives. */

#include <pthread.h>
#include <stdint.h>

#include "pattern.h"

enum { THREADS = 4, UNTOUCHED = 0x5eed };
enum { PROBE, IPROBE, MPROBE, IMPROBE };

static const long sizes[] = {0, 4, 5000, 100000, 4 * MIB};
static int way, immediate;

/* Finds and receives one message, and returns its status. */
static MPI_Status take(int source, int tag) {
    MPI_Status probed = {.MPI_ERROR = UNTOUCHED}, received = {.MPI_ERROR = UNTOUCHED};
    MPI_Message message;
    MPI_Request request;
    int found = 0, bytes;
    if (way == PROBE) MPI_Probe(source, tag, WORLD, &probed);
    if (way == MPROBE) MPI_Mprobe(source, tag, WORLD, &message, &probed);
    while (way == IPROBE && !found) MPI_Iprobe(source, tag, WORLD, &found, &probed);
    while (way == IMPROBE && !found) MPI_Improbe(source, tag, WORLD, &found, &message, &probed);
    MPI_Get_count(&probed, MPI_BYTE, &bytes);
    unsigned char *in = malloc(bytes + 1);
    if (way >= MPROBE) {
        CHECK_EQ(message == MPI_MESSAGE_NO_PROC, source == MPI_PROC_NULL);
        immediate ? MPI_Imrecv(in, bytes, MPI_BYTE, &message, &request) : MPI_Mrecv(in, bytes, MPI_BYTE, &message, &received);
        CHECK(message == MPI_MESSAGE_NULL);
    } else {
        immediate ? MPI_Irecv(in, bytes, MPI_BYTE, source, tag, WORLD, &request)
                  : MPI_Recv(in, bytes, MPI_BYTE, source, tag, WORLD, &received);
    }
    if (immediate) MPI_Wait(&request, &received);
    CHECK_STATUS(received, probed.MPI_SOURCE, probed.MPI_TAG, bytes);
    CHECK(probed.MPI_ERROR == UNTOUCHED && received.MPI_ERROR == UNTOUCHED);
    CHECK_FILLED(in, bytes, probed.MPI_TAG);
    free(in);
    return probed;
}

/* Returns the bytes that it has moved. Matched probes compete for all messages, and others keep to a tag. */
static void *work(void *argument) {
    int tag = (intptr_t)argument, bytes;
    intptr_t total = 0;
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        if (rank_in(WORLD) == 0) {
            unsigned char *out = filled(bytes = sizes[i], tag);
            MPI_Send(out, bytes, MPI_BYTE, 1, tag, WORLD);
            free(out);
        } else {
            MPI_Status status = way >= MPROBE ? take(MPI_ANY_SOURCE, MPI_ANY_TAG) : take(0, tag);
            MPI_Get_count(&status, MPI_BYTE, &bytes);
            if (way < MPROBE) CHECK_STATUS(status, 0, tag, sizes[i]);
        }
        total += bytes;
    }
    MPI_Status status = take(MPI_PROC_NULL, tag);
    CHECK_STATUS(status, MPI_PROC_NULL, MPI_ANY_TAG, 0);
    return (void *)total;
}

int main(void) {
    int provided, found;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    CHECK_EQ(provided, MPI_THREAD_MULTIPLE);
    for (int round = 0; round < 8; round++) {
        way = round / 2, immediate = round % 2;
        pthread_t threads[THREADS];
        long missing = 0;
        for (intptr_t i = 0; i < THREADS; i++) pthread_create(threads + i, NULL, work, (void *)i);
        for (int i = 0; i < THREADS; i++) {
            void *moved;
            pthread_join(threads[i], &moved);
            for (int s = 0; s < COUNT_OF(sizes); s++) missing += sizes[s];
            missing -= (intptr_t)moved;
        }
        CHECK_EQ(missing, 0);
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, MPI_STATUS_IGNORE);
        CHECK(!found);
        MPI_Barrier(WORLD);
    }
    return MPI_Finalize();
}
