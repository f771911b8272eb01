/* The last of four ranks dies while they use a window. The arguments are the kind of window and the case. */

#include <sys/mman.h>

#include "ft.h"

enum { VICTIM = 3, SURVIVORS = 3, WORDS = 100000, TURNS = 50 };

static MPI_Win win;
static long *mine, own[WORDS], data[WORDS];
static const long one = 1;
static int is_private;

#define FAILS(call) CHECK_CLASS(call, MPIX_ERR_PROC_FAILED)

/* Gives the others time to begin their waits. */
static void die_soon(void) {
    if (rank == VICTIM) usleep(30000);
    die_if(rank == VICTIM);
}

static MPI_Group group_of(int member) {
    MPI_Group world, group;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, 1, &member, &group);
    MPI_Group_free(&world);
    return group;
}

static void count_under_lock(int target) {
    for (int turn = 0; turn < TURNS; turn++) {
        long count;
        CHECK_OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, win));
        CHECK_OK(MPI_Get(&count, 1, MPI_LONG, target, 0, 1, MPI_LONG, win));
        CHECK_OK(MPI_Win_flush(target, win));
        count++;
        CHECK_OK(MPI_Put(&count, 1, MPI_LONG, target, 0, 1, MPI_LONG, win));
        CHECK_OK(MPI_Win_unlock(target, win));
    }
}

/* Nobody gets the lock that the victim has. The one that it has given back works on. */
static void exclusive(void) {
    if (rank == VICTIM) {
        count_under_lock(1);
        CHECK_OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win));
    }
    meet(MPI_COMM_WORLD);
    die_soon();
    for (int attempt = 0; attempt < 2; attempt++) {
        FAILS(rank == 0 ? MPI_Win_lock_all(0, win)
                        : MPI_Win_lock(rank == 1 ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, 0, 0, win));
        CHECK_EQ(count_failed(MPI_COMM_WORLD), 1);
    }
    count_under_lock(1);
    meet(MPI_COMM_WORLD);
    if (rank == 1) CHECK_EQ(mine[0], size * TURNS);
}

/* The victim waits for rank 0's lock, and shares rank 1's. A lock's server can take it out of both. */
static void waiter(void) {
    if (rank == 0) CHECK_OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win));
    if (rank == VICTIM) CHECK_OK(MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win));
    meet(MPI_COMM_WORLD);
    if (rank == VICTIM) {
        ualarm(200000, 0);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
        FAIL("the lock was granted twice");
    }
    await_failures(MPI_COMM_WORLD, 1);
    meet(MPI_COMM_WORLD);
    if (rank == 0) CHECK_OK(MPI_Win_unlock(0, win));
    for (int target = 0; target < 2; target++) {
        if (getenv("RMPI_TRANSPORT")) count_under_lock(target);
        else if (target == 1) FAILS(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, win));
    }
    /* MPI_Win_free is no barrier any more. */
    meet(MPI_COMM_WORLD);
}

/* Rank 0 makes no call while the victim dies with its lock, nor until rank 1 has given up on that. */
static void computing(void) {
    if (rank == VICTIM) CHECK_OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win));
    meet(MPI_COMM_WORLD);
    die_soon();
    while (rank == 0 && __atomic_load_n(mine, __ATOMIC_ACQUIRE) == 0) usleep(1000);
    if (rank != 1) return;
    FAILS(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win));
    CHECK_OK(MPI_Win_lock(MPI_LOCK_SHARED, 0, MPI_MODE_NOCHECK, win));
    CHECK_OK(MPI_Put(&one, 1, MPI_LONG, 0, 0, 1, MPI_LONG, win));
    CHECK_OK(MPI_Win_unlock(0, win));
}

/* Operations on the victim fail when they are completed, and those on a survivor do not. The epoch stays open. */
static void target(void) {
    int next = (rank + 1) % SURVIVORS, code;
    long fetched;
    MPI_Request request;
    CHECK_OK(MPI_Win_lock_all(0, win));
    meet(MPI_COMM_WORLD);
    die_soon();
    do {
        CHECK_OK(MPI_Put(data, WORDS / 2, MPI_LONG, VICTIM, 1, WORDS / 2, MPI_LONG, win));
        CHECK_OK(MPI_Fetch_and_op(&one, &fetched, MPI_LONG, VICTIM, 0, MPI_SUM, win));
    } while ((code = MPI_Win_flush(VICTIM, win)) == MPI_SUCCESS);
    FAILS(code);
    CHECK_OK(MPI_Rget(data, WORDS, MPI_LONG, VICTIM, 0, WORDS, MPI_LONG, win, &request));
    code = MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (is_private) FAILS(code);
    CHECK_OK(MPI_Put(&one, 1, MPI_LONG, next, 0, 1, MPI_LONG, win));
    CHECK_OK(MPI_Win_flush(next, win));
    CHECK_OK(MPI_Put(&one, 1, MPI_LONG, next, 1, 1, MPI_LONG, win));
    FAILS(MPI_Win_flush_all(win));
    meet(MPI_COMM_WORLD);
    CHECK(mine[0] == 1 && mine[1] == 1);
    if (rank == 0) return;
    FAILS(MPI_Win_unlock_all(win));
    FAILS(MPI_Win_lock(MPI_LOCK_SHARED, VICTIM, 0, win));
}

/* Rank 2 never comes to the fence, and the others free the window before they join it in its recovery. */
static void fence(void) {
    CHECK_OK(MPI_Win_fence(0, win));
    CHECK_OK(MPI_Put(&one, 1, MPI_LONG, (rank + 1) % size, 0, 1, MPI_LONG, win));
    meet(MPI_COMM_WORLD);
    die_soon();
    if (rank != 2) {
        FAILS(MPI_Win_fence(0, win));
        FAILS(MPI_Win_fence(0, win));
        CHECK_OK(MPI_Win_free(&win));
    }
    shrink_to(MPI_COMM_WORLD, SURVIVORS);
}

/* Rank 0 waits for the victim, rank 1 for it too, and rank 2 for rank 1, which has no reason left to post. */
static void start_and_wait(void) {
    int code, is_over = 0;
    if (rank == 0) CHECK_OK(MPI_Win_post(group_of(VICTIM), 0, win));
    if (rank == 2) CHECK_OK(MPI_Win_post(group_of(1), 0, win));
    meet(MPI_COMM_WORLD);
    die_soon();
    if (rank == 0) FAILS(MPI_Win_wait(win));
    if (rank == 1) FAILS(MPI_Win_start(group_of(VICTIM), 0, win));
    if (rank == 2) {
        while ((code = MPI_Win_test(win, &is_over)) == MPI_SUCCESS) CHECK(!is_over);
        FAILS(code);
    }
    FAILS(MPI_Win_post(group_of(0), 0, win));
    FAILS(MPI_Win_start(group_of(0), 0, win));
}

static void die(int signal) { die_if(signal); }

/* The victim dies in the middle of an accumulation, as it reads its operand. */
static void accumulation(void) {
    long *unreadable = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), ones[2] = {1, 1};
    CHECK_OK(MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win));
    meet(MPI_COMM_WORLD);
    if (rank == VICTIM) {
        signal(SIGSEGV, die);
        MPI_Accumulate(unreadable, 8, MPI_LONG, 0, 8, 8, MPI_LONG, MPI_SUM, win);
        FAIL("the operand was not read");
    }
    usleep(30000);
    for (int turn = 0; turn < TURNS; turn++) CHECK_OK(MPI_Accumulate(ones, 2, MPI_LONG, 0, 0, 2, MPI_LONG, MPI_SUM, win));
    CHECK_OK(MPI_Win_unlock(0, win));
    meet(MPI_COMM_WORLD);
    if (rank == 0) CHECK(mine[0] == SURVIVORS * TURNS && mine[1] == mine[0]);
}

/* Rank 0 frees the window while it holds a lock that rank 1 wants. After that its memory is its own. */
static void freed(void) {
    if (rank == 0) CHECK_OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win));
    meet(MPI_COMM_WORLD);
    die_soon();
    await_failures(MPI_COMM_WORLD, 1);
    if (rank == 0) CHECK_OK(MPI_Win_free(&win));
    if (rank == 1) CHECK_OK(MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win));
    meet(MPI_COMM_WORLD);
    if (rank == 0) usleep(50000);
    for (int count = 1; count <= WORDS && rank == 1; count *= 100) {
        data[0] = 1;
        CHECK_OK(MPI_Put(data, count, MPI_LONG, 0, 0, count, MPI_LONG, win));
        int code = MPI_Win_flush(0, win);
        if (is_private) CHECK_ERROR(code, MPIX_ERR_PROC_FAILED, "rank 0 has given up the window");
    }
    meet(MPI_COMM_WORLD);
    CHECK_EQ(own[0], 0);
}

/* The victim dies while the others are in MPI_Win_free, and a new window needs it too. */
static void free_and_create(void) {
    die_soon();
    CHECK_OK(MPI_Win_free(&win));
    FAILS(MPI_Win_allocate(8, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &mine, &win));
    FAILS(MPI_Win_create(own, 8, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win));
    CHECK_OK(MPI_Win_create(own, 8, 1, MPI_INFO_NULL, shrink_to(MPI_COMM_WORLD, SURVIVORS), &win));
    count_under_lock(0);
    CHECK_OK(MPI_Win_free(&win));
    if (rank == 0) CHECK_EQ(own[0], SURVIVORS * TURNS);
}

int main(int argc, char **argv) {
    const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {{"exclusive", exclusive}, {"waiter", waiter},        {"target", target},
                 {"fence", fence},         {"start", start_and_wait}, {"accumulation", accumulation},
                 {"freed", freed},         {"free", free_and_create}, {"computing", computing}};
    size_t chosen = 0;
    CHECK(argc == 3);
    while (strcmp(cases[chosen].name, argv[2]) != 0) CHECK(++chosen < sizeof cases / sizeof *cases);
    start();
    CHECK_EQ(size, VICTIM + 1);
    if (strcmp(argv[1], "create") == 0) {
        CHECK_OK(MPI_Win_create(mine = own, sizeof own, sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &win));
    } else {
        CHECK_OK(MPI_Win_allocate(sizeof own, sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &mine, &win));
    }
    is_private = mine == own || getenv("RMPI_TRANSPORT");
    memset(mine, 0, sizeof own);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    meet(MPI_COMM_WORLD);
    cases[chosen].run();
    if (win != MPI_WIN_NULL) CHECK_OK(MPI_Win_free(&win));
    return finish();
}
