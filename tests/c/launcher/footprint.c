/* usage: footprint PEERS. Sends twice to each of so many ranks that are spread over the job, and prints the KiB of private
 * memory that it has resident. With no argument it only starts MPI, says so, and sleeps outside it. */

#include "check.h"
#include <sys/prctl.h>
#include <unistd.h>

int main(int argc, char **argv) {
    /* Where huge pages are always on, one write to a sparse table would count for 2 MiB. */
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    MPI_Init(NULL, NULL);
    if (argc == 1) {
        puts("ready");
        pause();
    }
    int peers = atoi(argv[1]), size = size_of(MPI_COMM_WORLD), resident;
    for (int send = 0; send < 2 * peers; send++) {
        MPI_Request request;
        MPI_Isend(NULL, 0, MPI_INT, size - 1 - send % peers * (size / 2 / peers), 0, MPI_COMM_WORLD, &request);
        MPI_Request_free(&request);
    }
    char line[256];
    for (FILE *status = fopen("/proc/self/status", "r"); fgets(line, sizeof line, status);)
        if (sscanf(line, "RssAnon: %d", &resident) == 1) printf("%d\n", resident);
    MPI_Finalize();
}
