/* Locks that are kept between epochs, and epochs that end on their data's own messages. It needs three ranks or more. */

#include <unistd.h>

#include "rma/window.h"

enum { ROUNDS = 300 / SLOWDOWN, LONG = 1 << 16 };

static int rank, size;

static void add_under_lock(window w, int target, int kind) {
    long value, one = 1;
    MPI_Win_lock(kind, target, 0, w.win);
    MPI_Get(&value, 1, MPI_LONG, target, w.start[target], 1, MPI_LONG, w.win);
    MPI_Win_flush(target, w.win);
    value++;
    if (kind == MPI_LOCK_EXCLUSIVE) MPI_Put(&value, 1, MPI_LONG, target, w.start[target], 1, MPI_LONG, w.win);
    else MPI_Accumulate(&one, 1, MPI_LONG, target, w.start[target], 1, MPI_LONG, MPI_SUM, w.win);
    MPI_Win_unlock(target, w.win);
}

/* Runs of epochs earn leases, which others' requests of every kind must recall. */
static void leases_exclude(window w) {
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < 4; i++) add_under_lock(w, 0, (round + i / 3) % 3 ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED);
        if (round % 7 == rank) MPI_Win_lock_all(0, w.win), MPI_Win_unlock_all(w.win);
        if (round % 5 == rank) usleep(300);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) CHECK_EQ(*(long *)w.memory, 4 * ROUNDS * size);
    MPI_Barrier(MPI_COMM_WORLD);
}

/* Rank 1 has a lease on rank 0, and rank 2 wants the lock before it goes on to a fence. Rank 0 is at the fence already,
   and rank 1 is too, or waits for rank 2. */
static void recall_passes_a_fence(window w, int holder_waits) {
    for (int i = 0; rank == 1 && i < 3; i++) add_under_lock(w, 0, MPI_LOCK_EXCLUSIVE);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 2) usleep(20000), add_under_lock(w, 0, MPI_LOCK_EXCLUSIVE);
    if (holder_waits && rank == 2) MPI_Send(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD);
    if (holder_waits && rank == 1) MPI_Recv(NULL, 0, MPI_INT, 2, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, w.win);
}

/* Each rank fills the next one's window, and in the following epoch the rank after that reads the last value. */
static void fences_order_third_parties(window w) {
    static long values[LONG];
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    MPI_Win_fence(0, w.win);
    for (long round = 1, seen; round < ROUNDS; round++) {
        int count = round % size == rank ? LONG : 1;
        for (int i = 0; i < count; i++) values[i] = round;
        MPI_Put(values, count, MPI_LONG, next, w.start[next] + (LONG - count) * sizeof(long), count, MPI_LONG, w.win);
        MPI_Win_fence(0, w.win);
        CHECK_EQ(((long *)w.memory)[LONG - 1], round);
        MPI_Get(&seen, 1, MPI_LONG, previous, w.start[previous] + (LONG - 1) * sizeof(long), 1, MPI_LONG, w.win);
        MPI_Win_fence(0, w.win);
        CHECK_EQ(seen, round);
    }
    MPI_Win_fence(MPI_MODE_NOSUCCEED, w.win);
}

/* The origin does not hear from its target, whose wait must still cover all the data. */
static void wait_covers_the_data(window w) {
    static long values[LONG];
    MPI_Group all, next, previous;
    MPI_Win_get_group(w.win, &all);
    MPI_Group_incl(all, 1, &(int){(rank + 1) % size}, &next);
    MPI_Group_incl(all, 1, &(int){(rank + size - 1) % size}, &previous);
    for (long round = 1; round < ROUNDS; round++) {
        int count = round % 4 ? round : LONG, target = (rank + 1) % size;
        for (int i = 0; i < count; i++) values[i] = -round;
        MPI_Win_post(previous, 0, w.win);
        MPI_Win_start(next, 0, w.win);
        MPI_Put(values, count, MPI_LONG, target, w.start[target], count, MPI_LONG, w.win);
        MPI_Win_complete(w.win);
        MPI_Win_wait(w.win);
        for (int i = 0; i < count; i++) CHECK_EQ(((long *)w.memory)[i], -round);
    }
    /* Nobody locks a window while its owner still checks the last round. */
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Group_free(&all), MPI_Group_free(&next), MPI_Group_free(&previous);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    rank = rank_in(MPI_COMM_WORLD), size = size_of(MPI_COMM_WORLD);
    for (int flavor = CREATE; flavor <= DYNAMIC; flavor += DYNAMIC - CREATE) {
        window w = open_window(flavor, LONG * sizeof(long));
        leases_exclude(w);
        recall_passes_a_fence(w, 0);
        recall_passes_a_fence(w, 1);
        fences_order_third_parties(w);
        wait_covers_the_data(w);
        /* The window is freed with leases out, and recalls under way. */
        for (int i = 0; i < 5; i++) add_under_lock(w, 0, MPI_LOCK_EXCLUSIVE);
        close_window(&w);
    }
    return MPI_Finalize();
}
