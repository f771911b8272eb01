/* On SIGTERM, takes its time to agree on a checkpoint. With the argument "first-dies", rank 0 takes no part in that.
   With any other, it first spawns a job that does the same. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static volatile sig_atomic_t signals;

static void count(int number) {
    (void)number;
    signals++;
}

int main(int argc, char **argv) {
    MPI_Comm parent, children, savers;
    const char *mode = argc > 1 ? argv[1] : "";
    signal(SIGTERM, count);
    MPI_Init(&argc, &argv);
    MPI_Comm_get_parent(&parent);
    int is_child = parent != MPI_COMM_NULL;
    int rank, first_dies = !strcmp(mode, "first-dies");
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, first_dies && rank == 0, 0, &savers);
    if (first_dies) {
        if (rank == 0) signal(SIGTERM, SIG_DFL);
    } else if (*mode && !is_child) {
        MPI_Comm_spawn(argv[0], argv + 1, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &children, MPI_ERRCODES_IGNORE);
        MPI_Comm_disconnect(&children);
    } else if (is_child) {
        MPI_Comm_disconnect(&parent);
    }
    if (!strcmp(mode, is_child ? "children-die" : "parents-die")) signal(SIGTERM, SIG_DFL);
    puts("ready");
    while (!signals) usleep(10000);

    /* Longer than a second, so that the death of others has had every chance to end this rank. */
    sleep(2);
    int own = signals, total;
    MPI_Allreduce(&own, &total, 1, MPI_INT, MPI_SUM, savers);
    printf("%s saved after %d signals\n", is_child ? "child" : "parent", total);
    return MPI_Finalize();
}
