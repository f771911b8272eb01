/* 100,000 communicators alive together, more busy ones than can have shared memory of their own, and
 * constructors in several threads at once. */

#include "../check.h"
#include <pthread.h>

enum { MANY = 100000 / SLOWDOWN, BUSY = 20, THREADS = 4 };
static MPI_Comm comms[MANY];

static void sum_is_right(MPI_Comm comm, int value) {
    int sum;
    MPI_Allreduce(&value, &sum, 1, MPI_INT, MPI_SUM, comm);
    CHECK_EQ(sum, value * size_of(comm));
}

static void *construct(void *own) {
    int id = (int)((MPI_Comm *)own - comms);
    MPI_Group group;
    MPI_Comm_group(MPI_COMM_WORLD, &group);
    for (int round = 0; round < 60; round++) {
        MPI_Comm split, made;
        MPI_Comm_split(comms[id], 0, round, &split);
        MPI_Comm_create_group(MPI_COMM_WORLD, group, id, &made);
        sum_is_right(split, id);
        sum_is_right(made, id + round);
        MPI_Comm_free(&split);
        MPI_Comm_free(&made);
    }
    MPI_Group_free(&group);
    return NULL;
}

int main(void) {
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    for (int i = 0; i < MANY; i++) MPI_Comm_dup(i % 2 ? comms[i - 1] : MPI_COMM_WORLD, comms + i);
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) pthread_create(threads + i, NULL, construct, comms + i);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    for (int round = 0; round < 60; round++)
        for (int i = 0; i < BUSY; i++) sum_is_right(comms[MANY - 1 - i * (MANY / 100)], round + i);
    for (int i = 0; i < MANY; i++) MPI_Comm_free(comms + i);
    return MPI_Finalize();
}
