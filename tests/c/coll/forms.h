/* Runs a collective in each of its forms, on communicators of each kind. */

#ifndef FORMS_H
#define FORMS_H

#include "../check.h"

enum { BLOCKING, IMMEDIATE, PERSISTENT, FORMS };

static int form;
/* The communicator under test, this rank in it, and the sizes of the local and the remote group. */
static MPI_Comm comm;
static int rank, size, partners, inter;
/* Which group this is, and which one it hears from. */
static int our_side, their_side;

#define RUN(Name, name, ...)                                                                                \
    do {                                                                                                    \
        MPI_Request request;                                                                                \
        if (form == BLOCKING) {                                                                             \
            MPI_##Name(__VA_ARGS__);                                                                        \
        } else if (form == IMMEDIATE) {                                                                     \
            MPI_I##name(__VA_ARGS__, &request);                                                             \
            MPI_Wait(&request, MPI_STATUS_IGNORE);                                                          \
        } else {                                                                                            \
            MPI_##Name##_init(__VA_ARGS__, MPI_INFO_NULL, &request);                                        \
            MPI_Start(&request);                                                                            \
            MPI_Wait(&request, MPI_STATUS_IGNORE);                                                          \
            MPI_Request_free(&request);                                                                     \
        }                                                                                                   \
    } while (0)

/* Enough blocking calls that a communicator on one host turns to its direct path. */
static inline void warm_up(MPI_Comm cold) {
    for (int i = 0; i < 50; i++) MPI_Barrier(cold);
}

static inline void use(MPI_Comm chosen, int side) {
    comm = chosen;
    rank = rank_in(comm);
    partners = size = size_of(comm);
    MPI_Comm_test_inter(comm, &inter);
    if (inter) MPI_Comm_remote_size(comm, &partners);
    our_side = side;
    their_side = inter ? !side : side;
}

/* The root argument when the root is rank `root` of group 0. */
static inline int root_argument(int root) {
    return !inter || our_side == 1 ? root : rank == root ? MPI_ROOT : MPI_PROC_NULL;
}
static inline int is_root(int root) { return our_side == 0 && rank == root; }
static inline int is_member(void) { return their_side == 0; }
static inline int last_root(void) { return (our_side == 0 ? size : partners) - 1; }

/* Calls `test` in each form, on ranks in reverse order and then between two unequal groups. */
static inline void in_every_form(void (*test)(void)) {
    int me = rank_in(MPI_COMM_WORLD), all = size_of(MPI_COMM_WORLD), first = (all + 2) / 3;
    MPI_Comm reversed, half, between;
    MPI_Comm_split(MPI_COMM_WORLD, 0, -me, &reversed);
    use(reversed, 0);
    warm_up(comm);
    for (form = 0; form < FORMS; form++) test();
    MPI_Comm_free(&reversed);
    if (all == 1) return;
    MPI_Comm_split(MPI_COMM_WORLD, me < first, me, &half);
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, me < first ? first : 0, 5, &between);
    use(between, me < first);
    for (form = 0; form < FORMS; form++) test();
    MPI_Comm_free(&between);
    MPI_Comm_free(&half);
}

#endif
