/* usage: atomics THREADS [ROUNDS]. Atomicity and order of accumulation, and mutual exclusion, with all ranks on rank 0. */

#include <pthread.h>
#include <stddef.h>

#include "rma/window.h"

enum { BULK = 40, MOST_THREADS = 4 };

typedef struct {
    long sums[BULK], tickets, swapped;
    double halves;
    long double wide;
    short narrow;
    int last[MOST_RANKS * MOST_THREADS], guarded;
} counters;

#define AT(field) (w.start[0] + (MPI_Aint)offsetof(counters, field))

static window w;
static int rank, size, rounds = 120;
static long ticket_sums[MOST_THREADS];

static void add_by_swapping(void) {
    long seen = 0, expected, wanted;
    do {
        expected = seen, wanted = seen + 1;
        MPI_Compare_and_swap(&wanted, &expected, &seen, MPI_LONG, 0, AT(swapped), w.win);
        MPI_Win_flush(0, w.win);
    } while (seen != expected);
}

/* Single words first, so that the first other operation finds them under way. */
static void *hammer(void *argument) {
    long thread = (long)argument, ones[BULK], ticket, ignored;
    for (int i = 0; i < BULK; i++) ones[i] = 1;
    const double half = 0.5;
    const long double wide = 1;
    const short narrow = 1;
    for (int round = 0; round < rounds; round++) {
        MPI_Fetch_and_op(ones, &ticket, MPI_LONG, 0, AT(tickets), MPI_SUM, w.win);
        MPI_Fetch_and_op(ones, &ignored, MPI_LONG, 0, AT(sums), MPI_SUM, w.win);
        MPI_Accumulate(&half, 1, MPI_DOUBLE, 0, AT(halves), 1, MPI_DOUBLE, MPI_SUM, w.win);
        if (round >= rounds / 2) {
            MPI_Accumulate(ones, BULK, MPI_LONG, 0, AT(sums), BULK, MPI_LONG, MPI_SUM, w.win);
            MPI_Accumulate(&wide, 1, MPI_LONG_DOUBLE, 0, AT(wide), 1, MPI_LONG_DOUBLE, MPI_SUM, w.win);
            MPI_Accumulate(&narrow, 1, MPI_SHORT, 0, AT(narrow), 1, MPI_SHORT, MPI_SUM, w.win);
        }
        /* With no flush between them, these still take effect in order. */
        int early = -1, seen;
        MPI_Aint mine = AT(last) + 4 * (rank * MOST_THREADS + thread);
        MPI_Accumulate(&early, 1, MPI_INT, 0, mine, 1, MPI_INT, MPI_REPLACE, w.win);
        MPI_Accumulate(&round, 1, MPI_INT, 0, mine, 1, MPI_INT, MPI_REPLACE, w.win);
        MPI_Fetch_and_op(NULL, &seen, MPI_INT, 0, mine, MPI_NO_OP, w.win);
        add_by_swapping();
        CHECK_EQ(seen, round);
        ticket_sums[thread] += ticket;
    }
    return NULL;
}

static void accumulations(long threads) {
    pthread_t others[MOST_THREADS];
    memset(ticket_sums, 0, sizeof ticket_sums);
    MPI_Win_lock_all(0, w.win);
    for (long i = 1; i < threads; i++) CHECK_EQ(pthread_create(&others[i], NULL, hammer, (void *)i), 0);
    hammer(NULL);
    for (long i = 1; i < threads; i++) pthread_join(others[i], NULL), ticket_sums[0] += ticket_sums[i];
    MPI_Win_unlock_all(w.win);
    long total = size * threads * rounds;
    MPI_Allreduce(MPI_IN_PLACE, ticket_sums, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    CHECK_EQ(ticket_sums[0], total * (total - 1) / 2);
    if (rank != 0) return;
    const counters *found = w.memory;
    CHECK_EQ(found->sums[0], total + total / 2);
    CHECK_EQ(found->sums[BULK - 1], total / 2);
    CHECK_EQ(found->swapped, total);
    CHECK_EQ(found->narrow, total / 2);
    CHECK(found->halves == total / 2 && found->wide == total / 2);
}

/* Writers hold two locks, in falling order, while readers lock every rank. */
static void exclusion(void) {
    for (int round = 0; round < rounds / 4; round++) {
        int value, again;
        if (size > 1) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, w.win);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w.win);
        for (int half = 0; half < 2; half++) {
            MPI_Get(&value, 1, MPI_INT, 0, AT(guarded), 1, MPI_INT, w.win);
            MPI_Win_flush(0, w.win);
            value++;
            MPI_Put(&value, 1, MPI_INT, 0, AT(guarded), 1, MPI_INT, w.win);
            MPI_Win_flush(0, w.win);
        }
        MPI_Win_unlock(0, w.win);
        if (size > 1) MPI_Win_unlock(1, w.win);

        MPI_Win_lock_all(0, w.win);
        MPI_Get(&value, 1, MPI_INT, 0, AT(guarded), 1, MPI_INT, w.win);
        MPI_Win_flush(0, w.win);
        MPI_Get(&again, 1, MPI_INT, 0, AT(guarded), 1, MPI_INT, w.win);
        MPI_Win_unlock_all(w.win);
        CHECK(value % 2 == 0 && again == value);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) CHECK_EQ(((counters *)w.memory)->guarded, size * (rounds / 4) * 2);
}

/* Rank 0 keeps its shared lock until rank 2 has one too, whether or not rank 1 waits for an exclusive one. */
static void readers_pass_a_waiting_writer(void) {
    if (rank == 0) MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w.win);
    MPI_Barrier(MPI_COMM_WORLD);
    for (double start = MPI_Wtime(); rank == 2 && MPI_Wtime() < start + 0.005;) MPI_Win_sync(w.win);
    if (rank == 1 || rank == 2) MPI_Win_lock(rank == 1 ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, 0, 0, w.win);
    if (rank == 2) MPI_Send(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
    if (rank == 0) MPI_Recv(NULL, 0, MPI_BYTE, 2, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank <= 2) MPI_Win_unlock(0, w.win);
}

int main(int argc, char **argv) {
    int threads = atoi(argv[1]), provided;
    if (argc > 2) rounds = atoi(argv[2]);
    CHECK(threads <= MOST_THREADS && rounds % 4 == 0);
    MPI_Init_thread(&argc, &argv, threads > 1 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
    rank = rank_in(MPI_COMM_WORLD), size = size_of(MPI_COMM_WORLD);
    for (int flavor = 0; flavor < FLAVORS; flavor++) {
        w = open_window(flavor, sizeof(counters));
        accumulations(threads);
        exclusion();
        if (size >= 3) readers_pass_a_waiting_writer();
        close_window(&w);
    }
    MPI_Finalize();
}
