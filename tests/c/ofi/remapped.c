/* Buffers get new pages at the same address between transfers. A registration that outlives the old pages sends what
 * they held, or receives into them. Two ranks. */

#define _GNU_SOURCE
#include <malloc.h>
#include <sys/mman.h>

#include "eager.h"
#include "p2p/pattern.h"

enum { BYTES = LONGEST_EAGER + 44 * KIB, ROUNDS = 3 };
enum { UNMAP, MAP_OVER, DISCARD, FREE, WAYS };

static int rank, way;
static unsigned salt;
static unsigned char *buffer;

static unsigned char *map(void *address, int flags) {
    void *mapped = mmap(address, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
    CHECK(mapped != MAP_FAILED && (!address || mapped == address));
    return mapped;
}

/* Gives the buffer new pages. Those of `owner` get contents that no earlier ones had. */
static void renew(int owner) {
    if (way == UNMAP) munmap(buffer, BYTES), map(buffer, MAP_FIXED_NOREPLACE);
    if (way == MAP_OVER) map(buffer, MAP_FIXED);
    if (way == DISCARD) CHECK_EQ(madvise(buffer, BYTES, MADV_DONTNEED), 0);
    if (way == FREE) free(buffer), buffer = malloc(BYTES);
    salt++;
    if (rank == owner) fill(buffer, BYTES, salt);
}

static void verify(const char *what) {
    for (int at = 0; at < BYTES; at++)
        if (buffer[at] != byte_at(at, salt)) FAIL("byte %d of %s is wrong: way %d, transfer %u", at, what, way, salt);
}

static void message(void) {
    renew(0);
    if (rank == 0) MPI_Send(buffer, BYTES, MPI_BYTE, 1, 0, WORLD);
    if (rank == 1) MPI_Recv(buffer, BYTES, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    verify("a message");
}

/* The buffer is the window on rank 1, and the origin's data on rank 0. */
static void one_sided(int get) {
    MPI_Win win;
    renew(get);
    MPI_Win_create(buffer, rank ? BYTES : 0, 1, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_fence(0, win);
    if (rank == 0 && get) MPI_Get(buffer, BYTES, MPI_BYTE, 1, 0, BYTES, MPI_BYTE, win);
    if (rank == 0 && !get) MPI_Put(buffer, BYTES, MPI_BYTE, 1, 0, BYTES, MPI_BYTE, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    MPI_Win_free(&win);
    verify(get ? "a get" : "a put");
}

/* One window lasts, while the origin's pages change from one put to the next. */
static void puts_into_one_window(void) {
    MPI_Win win;
    unsigned char *memory;
    MPI_Win_allocate(BYTES, 1, MPI_INFO_NULL, WORLD, &memory, &win);
    for (int round = 0; round < ROUNDS; round++) {
        renew(0);
        MPI_Win_fence(0, win);
        if (rank == 0) MPI_Put(buffer, BYTES, MPI_BYTE, 1, 0, BYTES, MPI_BYTE, win);
        MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
        if (rank == 1) memcpy(buffer, memory, BYTES);
        verify("a put into a lasting window");
    }
    MPI_Win_free(&win);
}

int main(void) {
    /* The C library maps each buffer by itself, and unmaps it when it is freed. */
    mallopt(M_MMAP_THRESHOLD, BYTES / 2);
    MPI_Init(NULL, NULL);
    rank = rank_in(WORLD);
    for (way = 0; way < WAYS; way++) {
        buffer = way == FREE ? malloc(BYTES) : map(NULL, 0);
        for (int round = 0; round < ROUNDS; round++) message(), one_sided(0), one_sided(1);
        puts_into_one_window();
    }
    return MPI_Finalize();
}
