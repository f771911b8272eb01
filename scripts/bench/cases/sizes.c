/* Two ranks, a ping-pong at every power of two. */
#include "harness.h"
#include "messages.h"

static void cases(void) {
    for (long n = 8; n <= 16 * MiB; n *= 2) {
        reset(arg.count = n); arg.type = MPI_BYTE;
        if (measure(sized("pingpong", n), pingpong, 2)) REQUIRE(filled(a, n, 7));
    }
}
