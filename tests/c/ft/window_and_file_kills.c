/* Two ranks die at random moments while all make, use and free windows and files. Each call either fails, or gives the
   right result. The arguments are a directory and a seed. */

#include "ft.h"

enum { VICTIMS = 2, WORDS = 20000, REPEATS = 4, KINDS = 6 };

/* The deaths fall within this many microseconds. */
enum { PERIOD = 100000 };

static long own[WORDS + 2], data[WORDS], back[WORDS];
static MPI_Win win = MPI_WIN_NULL;
static MPI_File file = MPI_FILE_NULL;
static char name[4096];

#define TRY(call)                                                                                           \
    do {                                                                                                    \
        int code_ = (call);                                                                                 \
        if (code_ != MPI_SUCCESS) return code_;                                                             \
    } while (0)

static void fill(long value) {
    for (int at = 0; at < WORDS; at++) data[at] = value;
}

static MPI_Group group_of(MPI_Comm comm, int member) {
    MPI_Group all, group;
    MPI_Comm_group(comm, &all);
    MPI_Group_incl(all, 1, &member, &group);
    MPI_Group_free(&all);
    return group;
}

static int use_window(MPI_Comm comm, int kind) {
    int me = rank_in(comm), ranks = size_of(comm), next = (me + 1) % ranks, before = (me + ranks - 1) % ranks;
    long *mine = own, ones[2] = {1, 1}, old;
    MPI_Aint bases[64] = {0}, base;
    if (kind == 0) TRY(MPI_Win_allocate(sizeof own, 1, MPI_INFO_NULL, comm, &mine, &win));
    if (kind == 1) TRY(MPI_Win_allocate_shared(sizeof own, 1, MPI_INFO_NULL, comm, &mine, &win));
    if (kind == 2) TRY(MPI_Win_create(own, sizeof own, 1, MPI_INFO_NULL, comm, &win));
    if (kind == 3) TRY(MPI_Win_create_dynamic(MPI_INFO_NULL, comm, &win));
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    if (kind == 3) {
        CHECK_OK(MPI_Win_attach(win, own, sizeof own));
        MPI_Get_address(own, &base);
        TRY(MPI_Allgather(&base, 1, MPI_AINT, bases, 1, MPI_AINT, comm));
    }
    MPI_Aint counters = WORDS * sizeof(long);
    mine[WORDS] = mine[WORDS + 1] = 0;
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        int count = repeat % 2 ? WORDS : 4;
        fill(100 * repeat + me);
        TRY(MPI_Win_fence(0, win));
        TRY(MPI_Put(data, count, MPI_LONG, next, bases[next], count, MPI_LONG, win));
        TRY(MPI_Win_fence(MPI_MODE_NOSUCCEED, win));
        CHECK_EQ(mine[count - 1], 100 * repeat + before);

        TRY(MPI_Win_post(group_of(comm, before), 0, win));
        TRY(MPI_Win_start(group_of(comm, next), 0, win));
        TRY(MPI_Accumulate(data, count, MPI_LONG, next, bases[next], count, MPI_LONG, MPI_SUM, win));
        TRY(MPI_Win_complete(win));
        TRY(MPI_Win_wait(win));
        CHECK_EQ(mine[count - 1], 2 * (100 * repeat + before));
        TRY(MPI_Barrier(comm));

        for (int target = 0; target < ranks; target++) {
            TRY(MPI_Win_lock(target % 2 ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, target, 0, win));
            TRY(MPI_Fetch_and_op(ones, &old, MPI_LONG, target, bases[target] + counters, MPI_SUM, win));
            TRY(MPI_Win_unlock(target, win));
        }
        TRY(MPI_Win_lock_all(0, win));
        for (int target = 0; target < ranks; target++)
            TRY(MPI_Accumulate(ones, 2, MPI_LONG, target, bases[target] + counters, 2, MPI_LONG, MPI_SUM, win));
        TRY(MPI_Get(back, count, MPI_LONG, next, bases[next], count, MPI_LONG, win));
        TRY(MPI_Win_unlock_all(win));
        CHECK_EQ(back[count - 1], 2 * (100 * repeat + me));
        TRY(MPI_Barrier(comm));
    }
    CHECK(mine[WORDS] == 2 * REPEATS * ranks && mine[WORDS + 1] == REPEATS * ranks);
    return MPI_SUCCESS;
}

/* The ranks' words interleave, so aggregators move them, in several rounds. */
static int use_file(MPI_Comm comm, int is_blocking) {
    int me = rank_in(comm), ranks = size_of(comm);
    MPI_Datatype strided;
    MPI_Info info;
    MPI_Request request;
    MPI_Type_create_resized(MPI_LONG, 0, ranks * sizeof(long), &strided);
    MPI_Type_commit(&strided);
    MPI_Info_create(&info);
    MPI_Info_set(info, "cb_buffer_size", "65536");
    MPI_Info_set(info, "romio_ds_read", "disable");
    TRY(MPI_File_open(comm, name, MPI_MODE_CREATE | MPI_MODE_RDWR, info, &file));
    TRY(MPI_File_set_view(file, me * sizeof(long), MPI_LONG, strided, "native", info));
    fill(random());
    TRY(MPI_File_read_shared(file, back, 1, MPI_LONG, MPI_STATUS_IGNORE));
    if (is_blocking) {
        TRY(MPI_File_write_at_all(file, 0, data, WORDS / 4, MPI_LONG, MPI_STATUS_IGNORE));
    } else {
        TRY(MPI_File_iwrite_at_all(file, 0, data, WORDS / 4, MPI_LONG, &request));
        TRY(MPI_Wait(&request, MPI_STATUS_IGNORE));
    }
    TRY(MPI_File_read_at_all(file, 0, back, WORDS / 4, MPI_LONG, MPI_STATUS_IGNORE));
    CHECK(memcmp(data, back, WORDS / 4 * sizeof(long)) == 0);
    return MPI_File_close(&file);
}

static void clean_up(void) {
    if (win != MPI_WIN_NULL) CHECK_OK(MPI_Win_free(&win));
    if (file != MPI_FILE_NULL) CHECK_CLASS(MPI_File_close(&file), MPIX_ERR_PROC_FAILED);
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    start();
    srandom(atoi(argv[2]) + 1);
    int first = random() % size, second = (first + 1 + random() % (size - 1)) % size, step = random() % KINDS;
    long moments[VICTIMS] = {1 + random() % PERIOD, 1 + random() % PERIOD};
    MPI_Comm comm = duplicate(MPI_COMM_WORLD), rest;
    srandom(atoi(argv[2]) * size + rank);
    meet(comm);
    if (rank == first || rank == second) ualarm(moments[rank == second], 0);

    while (size_of(comm) > size - VICTIMS) {
        int code, kind = step++ % KINDS, is_sound;
        /* A survivor may still be writing to the last communicator's file. */
        snprintf(name, sizeof name, "%s/%d", argv[1], size_of(comm));
        code = class_of(kind < 4 ? use_window(comm, kind) : use_file(comm, kind == 4));
        if (!(is_sound = code == MPI_SUCCESS)) {
            CHECK(code == MPIX_ERR_PROC_FAILED || code == MPIX_ERR_REVOKED);
            CHECK_OK(MPIX_Comm_revoke(comm));
        }
        clean_up();
        if (MPIX_Comm_agree(comm, &is_sound) == MPI_SUCCESS && is_sound) continue;
        CHECK_OK(MPIX_Comm_shrink(comm, &rest));
        CHECK(size_of(rest) < size_of(comm));
        MPI_Comm_free(&comm);
        comm = rest;
    }
    return finish();
}
