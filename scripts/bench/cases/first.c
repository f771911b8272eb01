/* Two ranks, with no warming up: a job's first 400 round trips of each size, one-time costs included. */
#include "harness.h"
#include "messages.h"

static void cases(void) {
    for (long n = 4 * KiB; n <= 64 * KiB; n *= 16) {
        const char *name = sized("first_400", n);
        if (!strstr(name, filter)) continue;
        reset(arg.count = n); arg.type = MPI_BYTE;
        double t = sample(pingpong, 400);
        REQUIRE(filled(a, n, 7));
        if (rank == 0) printf("%s %.1f\n", name, t);
    }
}
