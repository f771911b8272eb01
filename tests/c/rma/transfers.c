/* usage: transfers [unshared]. Every operation, on every flavor and under every kind of synchronisation, from
   each rank to the next. */

#include "rma/window.h"

enum { FENCE, POST, LOCK, LOCK_ALL, REQUESTS, STYLES };
enum { PLAIN, STRIDED, LISTED, LAYOUTS };
enum { MOST = 70000, SPAN = 3 * MOST, GAP = -7 };

static int rank, next, previous, style;
static MPI_Group before, after;
static MPI_Request request;
static window w;

/* Where value i lies. */
static int place(int layout, int i) {
    return layout == PLAIN ? i : layout == STRIDED ? 2 * i : 3 * i + i * i % 7 % 3;
}

static MPI_Datatype type_of(int layout, int count) {
    static int places[MOST];
    MPI_Datatype type;
    for (int i = 0; i < count; i++) places[i] = place(layout, i);
    if (layout == LISTED) MPI_Type_create_indexed_block(count, 1, places, MPI_INT, &type);
    else MPI_Type_vector(count, 1, place(layout, 1), MPI_INT, &type);
    MPI_Type_commit(&type);
    return type;
}

static void begin(void) {
    MPI_Barrier(MPI_COMM_WORLD);
    if (style == FENCE) MPI_Win_fence(MPI_MODE_NOPRECEDE, w.win);
    if (style == POST) MPI_Win_post(before, 0, w.win), MPI_Win_start(after, 0, w.win);
    if (style == LOCK) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, w.win);
    if (style >= LOCK_ALL) MPI_Win_lock_all(style == REQUESTS ? MPI_MODE_NOCHECK : 0, w.win);
}

/* Makes the origin's buffers its own again. */
static void finish_here(int count) {
    if (style == FENCE) MPI_Win_fence(MPI_MODE_NOSUCCEED, w.win);
    if (style == POST) MPI_Win_complete(w.win);
    if (style == LOCK) MPI_Win_flush_local(next, w.win);
    if (style == LOCK_ALL) (count % 2 ? MPI_Win_flush_local_all : MPI_Win_flush_all)(w.win);
    if (style == REQUESTS) MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void finish_there(int count) {
    if (style == POST && count % 2) MPI_Win_wait(w.win);
    for (int over = count % 2; style == POST && !over;) MPI_Win_test(w.win, &over);
    if (style == LOCK) MPI_Win_unlock(next, w.win);
    if (style >= LOCK_ALL) MPI_Win_unlock_all(w.win);
    if (style >= LOCK) MPI_Barrier(MPI_COMM_WORLD);
}

static void fill(int *data, int layout, int count, int times, int owner) {
    for (int i = 0; i < 3 * count; i++) data[i] = GAP;
    for (int i = 0; times && i < count; i++) data[place(layout, i)] = times * (i + owner + 1);
}

static void expect(const char *what, const int *data, int layout, int count, int times, int owner) {
    static int wanted[SPAN];
    fill(wanted, layout, count, times, owner);
    if (memcmp(data, wanted, 3 * count * sizeof(int)))
        FAIL("%s is wrong: flavor %d, style %d, layout %d, count %d", what, w.flavor, style, layout, count);
}

#define ISSUE(name, ...) (style == REQUESTS ? MPI_R##name(__VA_ARGS__, &request) : blocking_##name(__VA_ARGS__))
#define blocking_put MPI_Put
#define blocking_get MPI_Get
#define blocking_accumulate MPI_Accumulate
#define blocking_get_accumulate_c MPI_Get_accumulate_c

static void round_of(int count, int here, int there) {
    static int data[SPAN], old[SPAN];
    MPI_Datatype ours = type_of(here, count), theirs = type_of(there, count);
    MPI_Aint at = w.start[next];
    fill(w.memory, there, count, 0, 0);

    for (int times = 1; times <= 3; times++) {
        fill(data, here, count, 1, rank);
        fill(old, there, count, 0, 0);
        begin();
        if (times == 1) ISSUE(put, data, 1, ours, next, at, 1, theirs, w.win);
        if (times == 2) ISSUE(accumulate, data, 1, ours, next, at, 1, theirs, MPI_SUM, w.win);
        if (times == 3)
            ISSUE(get_accumulate_c, data, 1, ours, old, 1, theirs, next, at, 1, theirs, MPI_SUM, w.win);
        finish_here(count);
        fill(data, here, count, 0, 0);
        if (times == 3) expect("the old data", old, there, count, 2, rank);
        finish_there(count);
        expect("the window", w.memory, there, count, times, previous);
    }
    begin();
    ISSUE(get, data, 1, ours, next, at, 1, theirs, w.win);
    /* An operation keeps its types alive. */
    MPI_Type_free(&ours);
    MPI_Type_free(&theirs);
    finish_here(count);
    expect("what was got", data, here, count, 3, rank);
    finish_there(count);
}

/* More operations in one epoch than an origin keeps under way. */
static void flood(void) {
    enum { COUNT = 5000 };
    static int values[COUNT];
    MPI_Win_fence(0, w.win);
    for (int i = 0; i < COUNT; i++) {
        values[i] = i + rank;
        MPI_Put(&values[i], 1, MPI_INT, next, w.start[next] + 4 * i, 1, MPI_INT, w.win);
    }
    MPI_Win_fence(0, w.win);
    for (int i = 0; i < COUNT; i++)
        MPI_Get(&values[COUNT - 1 - i], 1, MPI_INT, next, w.start[next] + 4 * i, 1, MPI_INT, w.win);
    MPI_Win_fence(0, w.win);
    for (int i = 0; i < COUNT; i++) CHECK_EQ(values[COUNT - 1 - i], i + rank);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int size = size_of(MPI_COMM_WORLD), flavors = argc > 1 ? SHARED : FLAVORS;
    rank = rank_in(MPI_COMM_WORLD), next = (rank + 1) % size, previous = (rank + size - 1) % size;
    MPI_Group world;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, 1, &previous, &before);
    MPI_Group_incl(world, 1, &next, &after);
    /* 2038 values are the most that share a packet with their header. */
    const int counts[] = {1, 2, 2038, 2039, MOST};
    for (int flavor = 0; flavor < flavors; flavor++) {
        w = open_window(flavor, SPAN * sizeof(int));
        for (style = 0; style < STYLES; style++)
            for (int i = 0; i < 5; i++)
                if (counts[i] < MOST || style == flavor || style == REQUESTS)
                    round_of(counts[i], (i + flavor) % LAYOUTS, (i + style + flavor / 2) % LAYOUTS);
        flood();
        close_window(&w);
    }
    MPI_Group_free(&world), MPI_Group_free(&before), MPI_Group_free(&after);
    MPI_Finalize();
}
