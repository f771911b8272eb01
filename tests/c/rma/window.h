/* Windows of every flavor behind one face. All have a displacement unit of 1. */

#ifndef WINDOW_H
#define WINDOW_H

#include "check.h"

enum { CREATE, ALLOCATE, DYNAMIC, SHARED, FLAVORS };
enum { MOST_RANKS = 16 };

typedef struct {
    MPI_Win win;
    int flavor;
    void *memory;
    /* The displacement of each rank's first byte. */
    MPI_Aint start[MOST_RANKS];
} window;

/* Zeroed memory, which every rank may use once this returns. */
static inline window open_window(int flavor, MPI_Aint size) {
    window w = {.flavor = flavor};
    MPI_Comm comm = MPI_COMM_WORLD;
    CHECK(size_of(comm) <= MOST_RANKS);
    if (flavor == CREATE || flavor == DYNAMIC) w.memory = malloc(size);
    if (flavor == CREATE) MPI_Win_create(w.memory, size, 1, MPI_INFO_NULL, comm, &w.win);
    if (flavor == ALLOCATE) MPI_Win_allocate(size, 1, MPI_INFO_NULL, comm, &w.memory, &w.win);
    if (flavor == SHARED) MPI_Win_allocate_shared(size, 1, MPI_INFO_NULL, comm, &w.memory, &w.win);
    MPI_Aint start = 0;
    if (flavor == DYNAMIC) {
        MPI_Win_create_dynamic(MPI_INFO_NULL, comm, &w.win);
        MPI_Win_attach(w.win, w.memory, size);
        MPI_Get_address(w.memory, &start);
    }
    memset(w.memory, 0, size);
    MPI_Allgather(&start, 1, MPI_AINT, w.start, 1, MPI_AINT, comm);
    return w;
}

static inline void close_window(window *w) {
    CHECK_OK(MPI_Win_free(&w->win));
    CHECK(w->win == MPI_WIN_NULL);
    if (w->flavor == CREATE || w->flavor == DYNAMIC) free(w->memory);
}

#endif
