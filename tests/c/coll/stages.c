/* The blocking collectives of a communicator that has a tree on each host: their results, and which way they go.
   The arguments are the distance between roots, and "dealt" to deal each host's ranks out through the communicator. */

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include "../pvar.h"
#include "forms.h"

enum { LONG = 20011 };

static MPI_T_pvar_handle stages;
static unsigned *in, *out;
static int count, root, hosts, is_dealt;
/* Whether this rank's last call had a stage in shared memory. */
static int staged;

static unsigned value(int from, int i) { return (unsigned)(from * 40503 + i * 7 + count + root); }

static unsigned sum(int ranks, int i) {
    unsigned total = 0;
    for (int from = 0; from < ranks; from++) total += value(from, i);
    return total;
}

static unsigned long long tcp_bytes_received(void) {
    unsigned long long total = 0;
    for (int descriptor = 0; descriptor < 1024; descriptor++) {
        struct tcp_info info;
        socklen_t length = sizeof info;
        if (getsockopt(descriptor, IPPROTO_TCP, TCP_INFO, &info, &length) == 0) total += info.tcpi_bytes_received;
    }
    return total;
}

/* Makes a call with `inputs` fresh values, after which element `i` of the first `outputs` must be `expected`. */
#define EXPECT(call, inputs, outputs, expected)                                                             \
    do {                                                                                                    \
        unsigned long long before = value_of(stages);                                                       \
        for (int i = 0; i < (inputs); i++) in[i] = value(rank, i);                                          \
        memset(out, 0, ((outputs) + 1) * sizeof *out);                                                      \
        call;                                                                                               \
        for (int i = 0; i < (outputs); i++) CHECK_EQ(out[i], expected);                                     \
        CHECK_EQ(out[outputs], 0);                                                                          \
        staged = value_of(stages) > before;                                                                 \
    } while (0)

static void rooted(void) {
    int is_short = count == 1, at_root = rank == root;
    EXPECT(MPI_Bcast(at_root ? in : out, count, MPI_UNSIGNED, root, comm), count, !at_root * count, value(root, i));
    CHECK(staged);
    EXPECT(MPI_Reduce(in, out, count, MPI_UNSIGNED, MPI_SUM, root, comm), count, at_root * count, sum(size, i));
    CHECK(staged || !is_short);
    EXPECT(MPI_Gather(in, count, MPI_UNSIGNED, out, count, MPI_UNSIGNED, root, comm), count, at_root * size * count,
           value(i / count, i % count));
    CHECK(staged == is_short || hosts == 1);
    EXPECT(MPI_Scatter(in, count, MPI_UNSIGNED, out, count, MPI_UNSIGNED, root, comm), size * count, count,
           value(root, rank * count + i));
    CHECK(staged == is_short || hosts == 1);
}

static void unrooted(void) {
    int is_short = count == 1, counts[size], starts[size];
    EXPECT(MPI_Barrier(comm), 0, 0, 0);
    CHECK(staged);
    EXPECT(MPI_Allreduce(in, out, count, MPI_UNSIGNED, MPI_SUM, comm), count, count, sum(size, i));
    CHECK(staged || (hosts == 1 && !is_short));
    EXPECT(MPI_Allgather(in, count, MPI_UNSIGNED, out, count, MPI_UNSIGNED, comm), count, size * count,
           value(i / count, i % count));
    CHECK_EQ(staged, is_short || hosts > 1 || size > 64);
    for (int at = 0; at < size; at++) counts[at] = count, starts[at] = (size - 1 - at) * count;
    EXPECT(MPI_Allgatherv(in, count, MPI_UNSIGNED, out, counts, starts, MPI_UNSIGNED, comm), count, size * count,
           value(size - 1 - i / count, i % count));
    CHECK_EQ(staged, is_short || hosts > 1 || size > 64);
    EXPECT(MPI_Reduce_scatter_block(in, out, count, MPI_UNSIGNED, MPI_SUM, comm), size * count, count,
           sum(size, rank * count + i));
    CHECK(staged || (hosts == 1 && (!is_short || size > 64)));
    EXPECT(MPI_Alltoall(in, count, MPI_UNSIGNED, out, count, MPI_UNSIGNED, comm), size * count, size * count,
           value(i / count, rank * count + i % count));
    CHECK_EQ(staged, is_short && hosts > 1);
}

static void scans(void) {
    int has_stages = count == 1 && hosts > 1 && !is_dealt;
    EXPECT(MPI_Scan(in, out, count, MPI_UNSIGNED, MPI_SUM, comm), count, count, sum(rank + 1, i));
    CHECK_EQ(staged, has_stages);
    EXPECT(MPI_Exscan(in, out, count, MPI_UNSIGNED, MPI_SUM, comm), count, rank ? count : 0, sum(rank, i));
    CHECK_EQ(staged, has_stages);
}

/* A broadcast's root runs as far ahead as its ring allows. Then nobody leaves a barrier before the last has come. */
static void waits_for_the_last(void) {
    count = 1, root = size - 1;
    for (int turn = 0; turn < 200; turn++)
        EXPECT(MPI_Bcast(rank == root ? in : out, 1, MPI_UNSIGNED, root, comm), 1, rank != root, value(root, 0));
    double came = MPI_Wtime(), left;
    MPI_Barrier(comm);
    left = MPI_Wtime();
    MPI_Allreduce(MPI_IN_PLACE, &came, 1, MPI_DOUBLE, MPI_MAX, comm);
    CHECK(left >= came);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    CHECK(argc >= 2);
    open_pvar_session();
    stages = variable("collective_stages", MPI_T_PVAR_CLASS_COUNTER);
    CHECK_EQ(MPI_T_pvar_start(session, stages), MPI_SUCCESS);
    MPI_Comm host, ordered;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    is_dealt = argc > 2;
    int leads = rank_in(host) == 0;
    MPI_Allreduce(&leads, &hosts, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Comm_split(MPI_COMM_WORLD, 0, is_dealt ? rank_in(host) : 0, &ordered);
    use(ordered, 0);
    in = malloc((size * LONG + 1) * sizeof *in);
    out = malloc((size * LONG + 1) * sizeof *out);
    unsigned long long received = tcp_bytes_received();
    warm_up(comm);

    count = 1;
    rooted();
    unrooted();
    if (!is_dealt) scans();
    if (!leads) CHECK_EQ(tcp_bytes_received(), received);
    if (leads) CHECK_EQ(tcp_bytes_received() > received, hosts > 1);
    /* Until all have looked, no rank may use the network. */
    MPI_Barrier(comm);
    for (root = 0; root < size; root += atoi(argv[1])) rooted();
    waits_for_the_last();

    count = size > 64 ? 300 : LONG, root = size / 2 + 1;
    rooted();
    unrooted();
    scans();
    /* On one host, enough calls that do not suit the tree make a single group of all the ranks. */
    for (int turn = 0; turn < 50 && size <= 64 && hosts == 1; turn++)
        MPI_Alltoall(in, 1, MPI_UNSIGNED, out, 1, MPI_UNSIGNED, comm);
    if (size <= 64 && hosts == 1) unrooted();
    MPI_Comm_free(&host);
    MPI_Comm_free(&ordered);
    return MPI_Finalize();
}
