/* usage: counted [messages] [windows] [unregistered=RANK]. Rank 0 works on rank 1. The first two words name what must go
 * by RDMA: large contiguous messages, and contiguous puts and gets on created and allocated windows. Nothing else may.
 * With the third, that rank may lock too little memory to register any of these. */

#include <sys/resource.h>

#include "eager.h"
#include "p2p/pattern.h"
#include "pvar.h"
#include "rma/window.h"
#include "status.h"

/* Of each put and get. A message that carries so much is too short for RDMA. */
enum { BYTES = 200 * KIB };

static int rank;
static MPI_T_pvar_handle bytes_read, bytes_written;

/* Checks what rank 0 has started since the last call, and that rank 1 has started nothing. */
static void expect(const char *what, int flavor, long read, long written) {
    static long read_before, written_before;
    MPI_Barrier(WORLD);
    long now_read = value_of(bytes_read) - read_before, now_written = value_of(bytes_written) - written_before;
    if (now_read != (rank ? 0 : read) || now_written != (rank ? 0 : written))
        FAIL("%s (flavor %d) read %ld bytes and wrote %ld by RDMA", what, flavor, now_read, now_written);
    read_before += now_read, written_before += now_written;
    MPI_Barrier(WORLD);
}

static void message(int bytes, int by_rdma) {
    unsigned char *data = filled(bytes, rank);
    if (rank == 1) MPI_Send(data, bytes, MPI_BYTE, 0, 0, WORLD);
    if (rank == 0) MPI_Recv(data, bytes, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK_FILLED(data, bytes, 1);
    expect("a message", -1, by_rdma ? bytes : 0, 0);
    free(data);
}

static void one_sided(int flavor, int by_rdma) {
    window w = open_window(flavor, BYTES);
    unsigned char *data = filled(BYTES, 5), *memory = w.memory;
    MPI_Win_fence(0, w.win);
    if (rank == 0) MPI_Put(data, BYTES, MPI_BYTE, 1, w.start[1], BYTES, MPI_BYTE, w.win);
    MPI_Win_fence(0, w.win);
    if (rank == 1) CHECK_FILLED(memory, BYTES, 5);
    expect("a put", flavor, 0, by_rdma ? BYTES : 0);

    if (rank == 0) MPI_Get(memset(data, 0, BYTES), BYTES, MPI_BYTE, 1, w.start[1], BYTES, MPI_BYTE, w.win);
    MPI_Win_fence(0, w.win);
    CHECK_FILLED(data, BYTES, 5);
    expect("a get", flavor, by_rdma ? BYTES : 0, 0);

    if (rank == 0) MPI_Accumulate(data, KIB, MPI_BYTE, 1, w.start[1], KIB, MPI_BYTE, MPI_BXOR, w.win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, w.win);
    for (int at = 0; rank == 1 && at < KIB; at++) CHECK_EQ(memory[at], 0);
    expect("an accumulation", flavor, 0, 0);
    close_window(&w);
    free(data);
}

/* ofi_rxm does so at the first send that it cannot inject, and sends nothing if that fails. */
static void make_the_provider_register_its_buffers(void) {
    static char data[KIB];
    MPI_Sendrecv_replace(data, KIB, MPI_BYTE, !rank, 0, !rank, 0, WORLD, MPI_STATUS_IGNORE);
}

static void lock_little_more(void) {
    rlim_t most = (kib_in_status("VmPin") + 64) * KIB;
    CHECK_EQ(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){most, most}), 0);
}

int main(int argc, char **argv) {
    int messages = 0, windows = 0, unregistered = -1;
    for (int i = 1; i < argc; i++) {
        messages |= !strcmp(argv[i], "messages"), windows |= !strcmp(argv[i], "windows");
        sscanf(argv[i], "unregistered=%d", &unregistered);
    }
    MPI_Init(&argc, &argv);
    rank = rank_in(WORLD);
    open_pvar_session();
    bytes_read = variable("rdma_bytes_read", MPI_T_PVAR_CLASS_AGGREGATE);
    bytes_written = variable("rdma_bytes_written", MPI_T_PVAR_CLASS_AGGREGATE);
    MPI_T_pvar_start(session, MPI_T_PVAR_ALL_HANDLES);
    message(KIB, 0);
    if (unregistered >= 0) make_the_provider_register_its_buffers();
    if (rank == unregistered) lock_little_more();
    message(LONGEST_EAGER + 1, messages);
    message(4 * LONGEST_EAGER, messages);
    for (int flavor = CREATE; flavor <= DYNAMIC; flavor++) one_sided(flavor, windows && flavor != DYNAMIC);
    return MPI_Finalize();
}
