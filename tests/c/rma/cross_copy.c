/* usage: cross_copy stopped|mixed [readv|writev]
   Private windows on one host, which the kernel's cross-process copy reaches. The second word forbids a call. */

#include <signal.h>
#include <unistd.h>

#include "forbid.h"
#include "rma/window.h"

enum { COUNT = 1 << 15, ADDITIONS = 4000 / SLOWDOWN };

static int rank;

static char state_of(int pid) {
    char path[32], state;
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    FILE *stat = fopen(path, "r");
    CHECK(stat && fscanf(stat, "%*d %*s %c", &state) == 1);
    fclose(stat);
    return state;
}

/* Not even the target's progress thread runs, so each epoch must do without it. */
static void stopped(window w) {
    static long values[COUNT], back[COUNT];
    int target = getpid();
    MPI_Bcast(&target, 1, MPI_INT, 1, MPI_COMM_WORLD);
    if (rank == 1) raise(SIGSTOP);
    if (rank == 0) {
        long old, five = 5, seven = 7;
        while (state_of(target) != 'T') usleep(1000);
        for (int i = 0; i < COUNT; i++) values[i] = i;
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, w.win);
        MPI_Put(values, COUNT, MPI_LONG, 1, w.start[1], COUNT, MPI_LONG, w.win);
        MPI_Win_flush(1, w.win);
        MPI_Fetch_and_op(&five, &old, MPI_LONG, 1, w.start[1] + 2 * sizeof(long), MPI_SUM, w.win);
        MPI_Win_unlock(1, w.win);
        CHECK_EQ(old, 2);
        MPI_Win_lock_all(0, w.win);
        MPI_Compare_and_swap(&five, &seven, &old, MPI_LONG, 1, w.start[1] + 2 * sizeof(long), w.win);
        MPI_Win_flush(1, w.win);
        MPI_Get(back, COUNT, MPI_LONG, 1, w.start[1], COUNT, MPI_LONG, w.win);
        MPI_Win_unlock_all(w.win);
        CHECK_EQ(old, 7);
        for (int i = 0; i < COUNT; i++) CHECK_EQ(back[i], i == 2 ? 5 : i);
        CHECK(kill(target, SIGCONT) == 0);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1) CHECK(((long *)w.memory)[2] == 5 && ((long *)w.memory)[COUNT - 1] == COUNT - 1);
}

/* All add to rank 0's counter, and so does rank 0. An addition that follows a flush may be a copy, and the next is a
   message. None may be lost, and each origin's must keep their order. */
static void mixed(window w) {
    long one = 1, old[3], last = -1;
    MPI_Win_lock_all(0, w.win);
    for (int i = 0; i < ADDITIONS; i++) {
        int batch = 1 + i % 3;
        for (int j = 0; j < batch; j++) MPI_Fetch_and_op(&one, old + j, MPI_LONG, 0, w.start[0], MPI_SUM, w.win);
        MPI_Put(&(long){i}, 1, MPI_LONG, 0, w.start[0] + (1 + rank) * sizeof(long), 1, MPI_LONG, w.win);
        MPI_Win_flush(0, w.win);
        for (int j = 0; j < batch; last = old[j++]) CHECK(old[j] > last);
    }
    MPI_Win_unlock_all(w.win);
    MPI_Barrier(MPI_COMM_WORLD);
    long each = 0, *memory = w.memory;
    for (int i = 0; i < ADDITIONS; i++) each += 1 + i % 3;
    if (rank == 0) CHECK_EQ(memory[0], each * size_of(MPI_COMM_WORLD));
    for (int other = 0; rank == 0 && other < size_of(MPI_COMM_WORLD); other++) CHECK_EQ(memory[1 + other], ADDITIONS - 1);
}

/* What has been detached is refused, though the kernel could still reach it. */
static void detached(window w) {
    long value = 99;
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_detach(w.win, w.memory);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1) usleep(100000);
    if (rank == 0) {
        usleep(10000);
        MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, w.win);
        CHECK_OK(MPI_Put(&value, 1, MPI_LONG, 1, w.start[1], 1, MPI_LONG, w.win));
        CHECK_CLASS(MPI_Win_unlock(1, w.win), MPI_ERR_RMA_RANGE);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1) CHECK_EQ(*(long *)w.memory, 0);
}

int main(int argc, char **argv) {
    if (argc > 2) forbid(strcmp(argv[2], "readv") == 0 ? SYS_process_vm_readv : SYS_process_vm_writev);
    MPI_Init(&argc, &argv);
    rank = rank_in(MPI_COMM_WORLD);
    for (int flavor = CREATE; flavor <= DYNAMIC; flavor += DYNAMIC - CREATE) {
        window w = open_window(flavor, COUNT * sizeof(long));
        (strcmp(argv[1], "stopped") == 0 ? stopped : mixed)(w);
        if (flavor == DYNAMIC) detached(w);
        close_window(&w);
    }
    return MPI_Finalize();
}
