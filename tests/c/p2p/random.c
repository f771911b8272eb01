/* Seeded random traffic: random THREADS FIRST_SEED SEEDS.
 *
 * All ranks draw the same list of messages, and each plays its part of it. A message's content depends on
 * its number, so one that overtakes another, or meets the wrong receive, shows as wrong bytes. */

#include <pthread.h>
#include <stdint.h>

#include "pattern.h"

enum { MESSAGES = 60, MOST_THREADS = 8 };

static int rank, size, first_seed, seeds;
static MPI_Comm comms[MOST_THREADS];
static MPI_Datatype spaced;

static unsigned draw(uint64_t *state, unsigned bound) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (unsigned)(*state >> 33) % bound;
}

static int draw_size(uint64_t *state) {
    static const int edges[] = {0, 16, 24, 88, 2048, 4096, 8192, 16 * KIB - 40, 32 * KIB, 64 * KIB, 128 * KIB, 256 * KIB, 512 * KIB, 1200 * KIB};
    /* The lesser of two draws, so that long messages do not take all the time. */
    unsigned one = draw(state, COUNT_OF(edges)), two = draw(state, COUNT_OF(edges));
    int bytes = edges[one < two ? one : two] + (int)draw(state, 5) - 2;
    return bytes < 0 ? 0 : bytes;
}

typedef struct {
    int from, to, tag, bytes, mode, receive, send_step, receive_step, salt;
    unsigned char *out, *in;
} Message;

static void start_send(Message *m, MPI_Comm comm, MPI_Request *request) {
    MPI_Datatype type = m->send_step == 2 ? spaced : MPI_BYTE;
    m->out = malloc((size_t)m->bytes * m->send_step + 1);
    for (int at = 0; at < m->bytes; at++) m->out[at * m->send_step] = byte_at(at, m->salt);
    if (m->mode == 0) MPI_Issend(m->out, m->bytes, type, m->to, m->tag, comm, request);
    else if (m->mode == 1) MPI_Bsend(m->out, m->bytes, type, m->to, m->tag, comm);
    else if (m->mode == 2) MPI_Send(m->out, m->bytes, type, m->to, m->tag, comm);
    else if (m->mode == 3) MPI_Ssend(m->out, m->bytes, type, m->to, m->tag, comm);
    else MPI_Isend(m->out, m->bytes, type, m->to, m->tag, comm, request);
}

/* Each sender has tags of its own, so either wildcard leaves one possible match. */
static void start_receive(Message *m, MPI_Comm comm, MPI_Request *request) {
    MPI_Datatype type = m->receive_step == 2 ? spaced : MPI_BYTE;
    MPI_Message matched;
    m->in = calloc((size_t)m->bytes * m->receive_step + 2, 1);
    if (m->receive == 0) {
        MPI_Mprobe(m->from, MPI_ANY_TAG, comm, &matched, MPI_STATUS_IGNORE);
        MPI_Imrecv(m->in, m->bytes, type, &matched, request);
    } else {
        int source = m->receive == 1 ? MPI_ANY_SOURCE : m->from, tag = m->receive == 2 ? MPI_ANY_TAG : m->tag;
        MPI_Irecv(m->in, m->bytes + 1, type, source, tag, comm, request);
    }
}

static void play(uint64_t state, MPI_Comm comm) {
    Message messages[MESSAGES];
    MPI_Request requests[2 * MESSAGES];
    MPI_Status statuses[2 * MESSAGES];
    /* With `late`, receives are posted after all sends, so every message is unexpected. */
    int late = draw(&state, 3) == 0;
    for (int i = 0; i < MESSAGES; i++) {
        Message *m = messages + i;
        *m = (Message){.salt = i};
        m->from = draw(&state, size), m->to = draw(&state, size);
        m->tag = m->from * 3 + draw(&state, 3), m->bytes = draw_size(&state);
        m->mode = draw(&state, 7), m->receive = draw(&state, 5);
        m->send_step = 1 + !draw(&state, 4), m->receive_step = 1 + !draw(&state, 4);
        if ((late || m->from == m->to) && (m->mode == 2 || m->mode == 3)) m->mode = 4;
        int dawdler = draw(&state, 60 * size);
        if (dawdler == rank) pause_ms(1 + i % 3);
        requests[2 * i] = requests[2 * i + 1] = MPI_REQUEST_NULL;
        if (m->from == rank) start_send(m, comm, requests + 2 * i);
        if (m->to == rank && !late) start_receive(m, comm, requests + 2 * i + 1);
    }
    for (int i = 0; late && i < MESSAGES; i++)
        if (messages[i].to == rank) start_receive(messages + i, comm, requests + 2 * i + 1);

    int index, flag = 0, style = draw(&state, 3);
    MPI_Status status;
    if (style == 0) MPI_Waitall(2 * MESSAGES, requests, statuses);
    while (style == 1 && !flag) MPI_Testall(2 * MESSAGES, requests, &flag, statuses);
    while (style == 2 && (MPI_Waitany(2 * MESSAGES, requests, &index, &status), index != MPI_UNDEFINED)) statuses[index] = status;

    for (int i = 0; i < MESSAGES; i++) {
        Message *m = messages + i;
        if (m->in) {
            CHECK_STATUS(statuses[2 * i + 1], m->from, m->tag, m->bytes);
            for (int at = 0; at < m->bytes; at++)
                if (m->in[at * m->receive_step] != byte_at(at, m->salt) || (m->receive_step == 2 && m->in[2 * at + 1]))
                    FAIL("byte %d of message %d, which has %d, is wrong", at, i, m->bytes);
            CHECK_EQ(m->in[m->bytes * m->receive_step], 0);
        }
        free(m->in);
        free(m->out);
    }
}

static void *work(void *argument) {
    intptr_t thread = (intptr_t)argument;
    for (int seed = first_seed; seed < first_seed + seeds; seed++) play((uint64_t)seed * MOST_THREADS + thread, comms[thread]);
    return NULL;
}

int main(int argc, char **argv) {
    int count = atoi(argv[1]), provided;
    first_seed = atoi(argv[2]), seeds = atoi(argv[3]);
    MPI_Init_thread(&argc, &argv, count > 1 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
    rank = rank_in(WORLD), size = size_of(WORLD);
    MPI_Type_create_resized(MPI_BYTE, 0, 2, &spaced);
    MPI_Type_commit(&spaced);
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    pthread_t threads[MOST_THREADS];
    for (int i = 0; i < count; i++) MPI_Comm_dup(WORLD, comms + i);
    for (intptr_t i = 1; i < count; i++) pthread_create(threads + i, NULL, work, (void *)i);
    work(0);
    for (int i = 1; i < count; i++) pthread_join(threads[i], NULL);
    return MPI_Finalize();
}
