/* usage: computing near|far|hosts|stuck [naps]. Rank 1 makes no MPI call while rank 0 works on its memory.
   The word says whether an allocated window needs messages, and why; `stuck` ends in a deadlock.
   With `naps`, the transport cannot wake the progress thread, which looks for work from time to time. */

#include <dirent.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <unistd.h>

#include "rma/window.h"

enum { COUNT = 1 << 17 };

typedef struct {
    long double wide;
    long values[COUNT];
    volatile long done;
} shape;

static pthread_t main_thread;

/* The value of a field in the status of the progress thread, or -1 if there is no such thread. */
static long long progress_thread(const char *format) {
    long long value = -1;
    DIR *tasks = opendir("/proc/self/task");
    for (struct dirent *task; (task = readdir(tasks));) {
        char path[300], line[256];
        snprintf(path, sizeof path, "/proc/self/task/%s/status", task->d_name);
        FILE *status = fopen(path, "r");
        if (!status) continue;
        if (fgets(line, sizeof line, status) && strstr(line, "rmpi-progress"))
            while (fgets(line, sizeof line, status)) sscanf(line, format, &value);
        fclose(status);
    }
    closedir(tasks);
    return value;
}

static long long sleeps(void) { return progress_thread("voluntary_ctxt_switches: %lld"); }

static void add(void *in, void *inout, int *count, MPI_Datatype *type) {
    CHECK(pthread_equal(pthread_self(), main_thread) && *count == 1 && *type == MPI_INT);
    *(int *)inout += *(int *)in;
}

static void work_on(window w) {
    static long values[COUNT], back[COUNT];
    const long one = 1;
    const long double wide = 1.5;
    MPI_Aint start = w.start[1], at = start + offsetof(shape, values);
    for (int i = 0; i < COUNT; i++) values[i] = i;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, w.win);
    MPI_Put(values, COUNT, MPI_LONG, 1, at, COUNT, MPI_LONG, w.win);
    MPI_Win_flush(1, w.win);
    MPI_Accumulate(values, COUNT, MPI_LONG, 1, at, COUNT, MPI_LONG, MPI_SUM, w.win);
    MPI_Accumulate(&wide, 1, MPI_LONG_DOUBLE, 1, start, 1, MPI_LONG_DOUBLE, MPI_SUM, w.win);
    MPI_Win_unlock(1, w.win);
    MPI_Win_lock_all(0, w.win);
    MPI_Get(back, COUNT, MPI_LONG, 1, at, COUNT, MPI_LONG, w.win);
    MPI_Win_flush(1, w.win);
    for (int i = 0; i < COUNT; i++) CHECK_EQ(back[i], 2 * i);
    MPI_Put(&one, 1, MPI_LONG, 1, start + offsetof(shape, done), 1, MPI_LONG, w.win);
    MPI_Win_unlock_all(w.win);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    main_thread = pthread_self();
    int rank = rank_in(MPI_COMM_WORLD), near = strcmp(argv[1], "near") == 0;
    for (int flavor = CREATE; flavor <= DYNAMIC; flavor++) {
        while (sleeps() >= 0) usleep(1000);
        window w = open_window(flavor, sizeof(shape));
        const shape *memory = w.memory;
        if (strcmp(argv[1], "stuck") == 0) MPI_Recv(NULL, 0, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);

        /* The first round has no operator at all on rank 1, and the others have one of the user's waiting. */
        MPI_Op op;
        MPI_Request reduction = MPI_REQUEST_NULL;
        int sum = 1;
        if (flavor != CREATE) {
            MPI_Op_create(add, 1, &op);
            if (rank == 0) usleep(5000);
            MPI_Iallreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, op, MPI_COMM_WORLD, &reduction);
            MPI_Op_free(&op);
        }
        if (rank == 0) work_on(w);
        while (rank == 1 && !memory->done) continue;
        MPI_Wait(&reduction, MPI_STATUS_IGNORE);
        CHECK_EQ(sum, flavor == CREATE ? 1 : 2);
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank == 1) CHECK(memory->wide == 1.5 && memory->values[COUNT - 1] == 2 * (COUNT - 1));

        if (near && flavor == ALLOCATE) {
            CHECK_EQ(sleeps(), -1);
        } else {
            while (sleeps() < 0) usleep(1000);
            long long blocked = progress_thread("SigBlk: %llx"), before = sleeps();
            for (int signal = 1; signal < 32; signal++)
                CHECK_EQ(blocked >> (signal - 1) & 1, signal != SIGKILL && signal != SIGSTOP);
            usleep(100000);
            CHECK(argc > 2 || sleeps() - before < 40);
        }
        MPI_Barrier(MPI_COMM_WORLD);
        close_window(&w);
    }
    if (strcmp(argv[1], "hosts") == 0) {
        void *base;
        MPI_Win win;
        return_errors();
        CHECK_CLASS(MPI_Win_allocate_shared(8, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win), MPI_ERR_RMA_SHARED);
    }
    MPI_Finalize();
}
