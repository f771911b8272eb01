/* Checks that all the processes of an intercommunicator can talk. */

#ifndef TALK_H
#define TALK_H

#include "check.h"

enum { TALK_LENGTH = 100000 };

static inline int remote_size(MPI_Comm comm) {
    int size;
    MPI_Comm_remote_size(comm, &size);
    return size;
}

/* Merges it, sends a long message between every pair, and disconnects the merged communicator. */
static inline void talk(MPI_Comm inter, int high) {
    MPI_Comm all;
    CHECK_OK(MPI_Intercomm_merge(inter, high, &all));
    int rank = rank_in(all), size = size_of(all), sum;
    CHECK_EQ(rank, rank_in(inter) + (high ? remote_size(inter) : 0));
    int *out = calloc(2 * TALK_LENGTH, sizeof(int)), *in = out + TALK_LENGTH;
    for (int step = 1; step < size; step++) {
        int to = (rank + step) % size, from = (rank + size - step) % size;
        out[TALK_LENGTH - 1] = 100 * rank + to;
        CHECK_OK(MPI_Sendrecv(out, TALK_LENGTH, MPI_INT, to, 0, in, TALK_LENGTH, MPI_INT, from, 0, all,
                              MPI_STATUS_IGNORE));
        CHECK_EQ(in[TALK_LENGTH - 1], 100 * from + rank);
    }
    free(out);
    CHECK_OK(MPI_Allreduce(&size, &sum, 1, MPI_INT, MPI_SUM, inter));
    CHECK_EQ(sum, size * remote_size(inter));
    CHECK_OK(MPI_Comm_disconnect(&all));
}

#endif
