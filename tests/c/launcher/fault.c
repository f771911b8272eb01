/* usage: fault HOW RANK CODE. Once all are connected to it, one rank fails while the others wait for it. */

#include "check.h"
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    CHECK_EQ(argc, 4);
    const char *how = argv[1];
    int victim = atoi(argv[2]), code = atoi(argv[3]), word = 0;
    if (rank_in(MPI_COMM_WORLD) != victim) {
        MPI_Ssend(&word, 1, MPI_INT, victim, 0, MPI_COMM_WORLD);
        MPI_Recv(&word, 1, MPI_INT, victim, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        FAIL("a message came from nowhere");
    }
    for (int other = 1; other < size_of(MPI_COMM_WORLD); other++)
        MPI_Recv(&word, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    puts("last words");
    if (strcmp(how, "signal") == 0) raise(code);
    if (strcmp(how, "abort") == 0) MPI_Abort(MPI_COMM_WORLD, code);
    if (strcmp(how, "wait") == 0) pause();
    return code;
}
