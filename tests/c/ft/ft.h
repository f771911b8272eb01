/* What the tests of fault tolerance share. */

#ifndef FT_H
#define FT_H

#include <mpi-ext.h>
#include <signal.h>
#include <unistd.h>

#include "check.h"

/* A message of this many integers goes by rendezvous on every transport. */
#define LONG (6 << 20)

static int rank, size;

/* A rank that exits after a failed check would only count as lost. */
static void abort_unless_finalized(void) {
    int ended;
    MPI_Finalized(&ended);
    if (!ended) MPI_Abort(MPI_COMM_WORLD, 1);
}

static inline void start_at(int level) {
    int provided;
    MPI_Init_thread(NULL, NULL, level, &provided);
    atexit(abort_unless_finalized);
    return_errors();
    rank = rank_in(MPI_COMM_WORLD);
    size = size_of(MPI_COMM_WORLD);
}

static inline void start(void) { start_at(MPI_THREAD_SINGLE); }

/* The harness counts these lines, so a rank that crashes is noticed. */
static inline int finish(void) {
    CHECK_OK(MPI_Finalize());
    puts("survived");
    return 0;
}

static inline void die_if(int condition) {
    if (condition) raise(SIGKILL);
}

static inline int class_of(int code) {
    int found;
    MPI_Error_class(code, &found);
    return found;
}

static inline int count_failed(MPI_Comm comm) {
    MPI_Group failed;
    int count;
    CHECK_OK(MPIX_Comm_get_failed(comm, &failed));
    MPI_Group_size(failed, &count);
    MPI_Group_free(&failed);
    return count;
}

static inline void await_failures(MPI_Comm comm, int count) {
    while (count_failed(comm) < count) usleep(200);
}

/* The rank in MPI_COMM_WORLD of a member of a group. */
static inline int world_rank(MPI_Group group, int member) {
    MPI_Group world;
    int found;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_translate_ranks(group, 1, &member, world, &found);
    MPI_Group_free(&world);
    return found;
}

/* A barrier that failures and revocation do not break. */
static inline void meet(MPI_Comm comm) {
    int flag = 1;
    MPIX_Comm_agree(comm, &flag);
}

static inline MPI_Comm duplicate(MPI_Comm comm) {
    MPI_Comm copy;
    CHECK_OK(MPI_Comm_dup(comm, &copy));
    return copy;
}

/* Shrinks a communicator, and checks that the result has `expected` ranks and works. */
static inline MPI_Comm shrink_to(MPI_Comm comm, int expected) {
    MPI_Comm rest;
    int one = 1, sum;
    CHECK_OK(MPIX_Comm_shrink(comm, &rest));
    CHECK_EQ(size_of(rest), expected);
    CHECK_OK(MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, rest));
    CHECK_EQ(sum, expected);
    return rest;
}

/* An intercommunicator between the even and the odd ranks. */
static inline MPI_Comm evens_and_odds(void) {
    MPI_Comm half, both;
    CHECK_OK(MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half));
    CHECK_OK(MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - rank % 2, 0, &both));
    MPI_Comm_free(&half);
    return both;
}

#endif
