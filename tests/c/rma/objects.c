/* What a window tells about itself, and how its memory is laid out. It needs three ranks. */

#include <stdint.h>

#include "rma/window.h"

static int rank, deletions, handled;

static void *attribute(MPI_Win win, int key) {
    void *value;
    int found;
    MPI_Win_get_attr(win, key, &value, &found);
    CHECK(found);
    return value;
}

static const char *hint(MPI_Win win, const char *key) {
    static char value[64];
    int length = sizeof value, found;
    MPI_Info info;
    MPI_Win_get_info(win, &info);
    MPI_Info_get_string(info, key, &length, value, &found);
    MPI_Info_free(&info);
    return found ? value : "absent";
}

static int count_deletion(MPI_Win win, int key, void *value, void *state) {
    CHECK(win == *(MPI_Win *)state && key != MPI_KEYVAL_INVALID && value == &rank);
    deletions++;
    return MPI_SUCCESS;
}

static void note_error(MPI_Win *win, int *code, ...) {
    CHECK(*win != MPI_WIN_NULL);
    MPI_Error_class(*code, &handled);
}

static void describes_itself(int flavor, int constant) {
    window w = open_window(flavor, 40);
    CHECK_EQ(*(int *)attribute(w.win, MPI_WIN_CREATE_FLAVOR), constant);
    CHECK_EQ(*(int *)attribute(w.win, MPI_WIN_MODEL), MPI_WIN_UNIFIED);
    CHECK_EQ(*(int *)attribute(w.win, MPI_WIN_DISP_UNIT), 1);
    CHECK_EQ(*(MPI_Aint *)attribute(w.win, MPI_WIN_SIZE), flavor == DYNAMIC ? 0 : 40);
    CHECK(attribute(w.win, MPI_WIN_BASE) == (flavor == DYNAMIC ? MPI_BOTTOM : w.memory));

    char name[MPI_MAX_OBJECT_NAME];
    int length, key;
    MPI_Win_get_name(w.win, name, &length);
    CHECK_EQ(length, 0);
    MPI_Win_set_name(w.win, "halo");
    MPI_Win_get_name(w.win, name, &length);
    CHECK_STR(name, "halo");
    MPI_Win_get_name(MPI_WIN_NULL, name, &length);
    CHECK_STR(name, "MPI_WIN_NULL");

    MPI_Group group;
    MPI_Win_get_group(w.win, &group);
    MPI_Group_rank(group, &length);
    CHECK_EQ(length, rank);
    MPI_Group_free(&group);

    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "accumulate_ordering", "none");
    MPI_Info_set(info, "no_locks", "perhaps");
    MPI_Info_set(info, "colour", "red");
    CHECK_STR(hint(w.win, "accumulate_ordering"), "rar,raw,war,waw");
    MPI_Win_set_info(w.win, info);
    CHECK_STR(hint(w.win, "accumulate_ordering"), "none");
    CHECK_STR(hint(w.win, "no_locks"), "false");
    CHECK_STR(hint(w.win, "colour"), "absent");
    MPI_Info_free(&info);

    MPI_Errhandler handler;
    MPI_Win_get_errhandler(w.win, &handler);
    CHECK(handler == MPI_ERRORS_ARE_FATAL);
    MPI_Win_create_errhandler(note_error, &handler);
    MPI_Win_set_errhandler(w.win, handler);
    MPI_Errhandler_free(&handler);
    MPI_Win_call_errhandler(w.win, MPI_ERR_OTHER);
    CHECK_EQ(handled, MPI_ERR_OTHER);
    MPI_Request request;
    MPI_Win_lock_all(0, w.win);
    if (MPI_Rget(name, 1, MPI_CHAR, 0, w.start[0] + 40, 1, MPI_CHAR, w.win, &request) == MPI_SUCCESS)
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_EQ(handled, MPI_ERR_RMA_RANGE);
    MPI_Win_unlock_all(w.win);

    deletions = 0;
    MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, count_deletion, &key, &w.win);
    MPI_Win_set_attr(w.win, key, &rank);
    CHECK(attribute(w.win, key) == &rank);
    MPI_Win_delete_attr(w.win, key);
    MPI_Win_set_attr(w.win, key, &rank);
    MPI_Win_free_keyval(&key);
    close_window(&w);
    CHECK_EQ(deletions, 2);
}

/* Rank r has r ints, and a displacement unit of its own. */
static void shares(const char *noncontiguous) {
    enum { ALIGNMENT = 1 << 16 };
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "alloc_shared_noncontig", noncontiguous);
    MPI_Info_set(info, "mpi_minimum_memory_alignment", "65536");
    MPI_Win win;
    int *mine, *parts[3], *first, unit;
    MPI_Aint size;
    MPI_Win_allocate_shared(4 * rank, rank == 2 ? 2 : 4, info, MPI_COMM_WORLD, &mine, &win);
    MPI_Info_free(&info);
    CHECK_STR(hint(win, "alloc_shared_noncontig"), noncontiguous);
    for (int i = 0; i < 3; i++) {
        MPI_Win_shared_query(win, i, &size, &unit, &parts[i]);
        CHECK(size == 4 * i && unit == (i == 2 ? 2 : 4));
    }
    MPI_Win_shared_query(win, MPI_PROC_NULL, &size, &unit, &first);
    CHECK(parts[0] == NULL && first == parts[1] && (rank == 0 || mine == parts[rank]));
    int apart = strcmp(noncontiguous, "true") == 0;
    CHECK_EQ(parts[2] != parts[1] + 1, apart);
    if (rank == 1 || (rank == 2 && apart)) CHECK_EQ((uintptr_t)mine % ALIGNMENT, 0);

    const int value = 77;
    if (rank == 1) *mine = 11;
    MPI_Win_fence(0, win);
    if (rank == 0) MPI_Put(&value, 1, MPI_INT, 2, 2, 1, MPI_INT, win);
    MPI_Win_fence(0, win);
    CHECK(parts[1][0] == 11 && parts[2][1] == 77);
    MPI_Win_free(&win);
}

/* One datatype may reach into several attached ranges, and none of them after they are detached. */
static void attaches(void) {
    static int memory[5];
    const int values[2] = {5, 6};
    MPI_Win win;
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    for (int i = 0; i < 5; i++) CHECK_OK(MPI_Win_attach(win, &memory[i], i == 1 ? 0 : 4));
    MPI_Aint at;
    MPI_Get_address(memory, &at);
    MPI_Bcast(&at, 1, MPI_AINT, 0, MPI_COMM_WORLD);
    MPI_Datatype ends;
    MPI_Type_vector(2, 1, 2, MPI_INT, &ends);
    MPI_Type_commit(&ends);
    MPI_Win_fence(0, win);
    if (rank == 1) MPI_Put(values, 2, MPI_INT, 0, at, 1, ends, win);
    if (rank == 2) MPI_Put(values, 2, MPI_INT, 0, at + 12, 2, MPI_INT, win);
    CHECK_OK(MPI_Win_fence(0, win));
    if (rank == 0) CHECK(memcmp(memory, (int[]){5, 0, 6, 5, 6}, sizeof memory) == 0);
    for (int i = 0; i < 5; i++) CHECK_OK(MPI_Win_detach(win, &memory[i]));
    MPI_Win_fence(0, win);
    if (rank == 1) MPI_Put(values, 2, MPI_INT, 0, at, 1, ends, win);
    CHECK_CLASS(MPI_Win_fence(0, win), rank == 1 ? MPI_ERR_RMA_RANGE : MPI_SUCCESS);
    MPI_Type_free(&ends);
    CHECK_OK(MPI_Win_free(&win));
}

/* MPI_PROC_NULL names the same part on every rank, even where that is out of reach. */
static void first_part_of_created(void) {
    char memory[64], *base;
    int unit;
    MPI_Aint size;
    MPI_Win win;
    MPI_Win_create(memory, 10 + rank_in(MPI_COMM_WORLD), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    CHECK_OK(MPI_Win_shared_query(win, MPI_PROC_NULL, &size, &unit, &base));
    CHECK_EQ(size, rank_in(MPI_COMM_WORLD) == 0 ? 10 : 0);
    MPI_Win_free(&win);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    rank = rank_in(MPI_COMM_WORLD);
    describes_itself(CREATE, MPI_WIN_FLAVOR_CREATE);
    describes_itself(ALLOCATE, MPI_WIN_FLAVOR_ALLOCATE);
    describes_itself(DYNAMIC, MPI_WIN_FLAVOR_DYNAMIC);
    describes_itself(SHARED, MPI_WIN_FLAVOR_SHARED);
    shares("false");
    shares("true");
    attaches();
    first_part_of_created();
    MPI_Finalize();
}
