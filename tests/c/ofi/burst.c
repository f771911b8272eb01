/* usage: burst [stuck]. Rank 0 sends bursts of short messages, and after each waits outside MPI until rank 1 has had
 * them all. With the argument, the two ranks then wait for each other. */

#include <signal.h>
#include <unistd.h>

#include "p2p/pattern.h"

int main(int argc, char **argv) {
    const int counts[] = {5, 33, 34, 100, 3000}, sizes[] = {4, 1000};
    int pids[2], signal;
    sigset_t received;
    sigemptyset(&received);
    sigaddset(&received, SIGUSR1);
    sigprocmask(SIG_BLOCK, &received, NULL);
    MPI_Init(&argc, &argv);
    MPI_Allgather(&(int){getpid()}, 1, MPI_INT, pids, 1, MPI_INT, WORLD);
    for (int burst = 0; burst < 2 * COUNT_OF(counts); burst++) {
        int bytes = sizes[burst % 2], count = counts[burst / 2];
        unsigned char data[1000];
        MPI_Barrier(WORLD);
        for (int number = 0; number < count; number++) {
            if (rank_in(WORLD) == 0) {
                memset(data, number, bytes);
                MPI_Send(data, bytes, MPI_BYTE, 1, burst, WORLD);
            } else {
                MPI_Recv(data, bytes, MPI_BYTE, 0, burst, WORLD, MPI_STATUS_IGNORE);
                CHECK(data[0] == number % 256 && data[bytes - 1] == number % 256);
            }
        }
        if (rank_in(WORLD) == 0) sigwait(&received, &signal);
        else kill(pids[0], SIGUSR1);
    }
    if (argc > 1) MPI_Recv(NULL, 0, MPI_BYTE, !rank_in(WORLD), 0, WORLD, MPI_STATUS_IGNORE);
    return MPI_Finalize();
}
