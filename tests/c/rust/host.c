/* Loads the Rust library argv[1], which is tests/rust/guest.rs, and shares MPI with it. It runs on 2 or more ranks. */

#include <dlfcn.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "check.h"

enum { COUNT = 1 << 18 };

static void *guest;
#define GUEST(result, name, ...) ((result(*)(__VA_ARGS__))dlsym(guest, "guest_" #name))
#define KEEPS(comm, error) CHECK(GUEST(bool, keep, uintptr_t, const char *)((uintptr_t)(comm), error))

/* A long message that C has started to send gets to Rust, while its sender waits in Rust too. */
static void exchange(MPI_Comm comm) {
    int rank = rank_in(comm), size = size_of(comm), next = (rank + 1) % size;
    static double sent[COUNT], answer[COUNT / 2];
    for (int i = 0; i < COUNT; i++) sent[i] = i + rank;
    MPI_Request requests[2];
    MPI_Isend(sent, COUNT, MPI_DOUBLE, next, 1, comm, &requests[0]);
    MPI_Irecv(answer, COUNT / 2, MPI_DOUBLE, next, 2, comm, &requests[1]);
    GUEST(void, answer, size_t)((rank + size - 1) % size);
    MPI_Status statuses[2];
    MPI_Waitall(2, requests, statuses);
    for (int i = 0; i < COUNT / 2; i++) CHECK_EQ(answer[i], 2 * i + rank);
}

static int count_deletion(MPI_Comm comm, int key, void *value, void *deletions) {
    (void)comm, (void)key, (void)value;
    ++*(int *)deletions;
    return MPI_SUCCESS;
}

static void from_rust(void) {
    MPI_Comm reversed = (MPI_Comm)GUEST(uintptr_t, reverse, void)();
    CHECK_EQ(rank_in(reversed), size_of(MPI_COMM_WORLD) - 1 - rank_in(MPI_COMM_WORLD));
    CHECK(MPI_Comm_f2c(GUEST(int, fortran_handle, void)()) == reversed);
    CHECK_EQ(GUEST(bool, fits_an_int, void)(), sizeof(MPI_Comm) == sizeof(int));
    CHECK((MPI_Info)GUEST(uintptr_t, info_null, void)() == MPI_INFO_NULL);
    exchange(reversed);

    int key, deletions = 0;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, count_deletion, &key, &deletions);
    MPI_Comm_set_attr(reversed, key, NULL);
    GUEST(void, drop, void)();
    CHECK_EQ(deletions, 1);
    MPI_Comm_free_keyval(&key);
    KEEPS(reversed, "It was freed");
}

static void to_rust(void) {
    KEEPS(MPI_COMM_WORLD, NULL);
    exchange(MPI_COMM_WORLD);
    GUEST(void, drop, void)();
    KEEPS(MPI_COMM_NULL, "MPI_COMM_NULL");

    int is_first = rank_in(MPI_COMM_WORLD) == 0;
    MPI_Comm side, inter;
    MPI_Comm_split(MPI_COMM_WORLD, is_first, 0, &side);
    MPI_Intercomm_create(side, 0, MPI_COMM_WORLD, is_first, 0, &inter);
    KEEPS(inter, "intercommunicator");
    MPI_Comm_free(&inter);

    KEEPS(side, NULL);
    MPI_Comm_free(&side);
    GUEST(void, threads, void)();
    GUEST(void, drop, void)();
}

static void finalize(void) { MPI_Finalize(); }

int main(int argc, char **argv) {
    guest = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
    if (!guest) FAIL("%s", dlerror());
    int (*sum)(int) = GUEST(int, sum, int);
    CHECK_EQ(sum(1), -1);
    MPI_Init(&argc, &argv);
    CHECK_EQ(sum(2), 2 * size_of(MPI_COMM_WORLD));
    if (argc > 2 && strcmp(argv[2], "hosts") == 0) {
        GUEST(void, hosts, void)();
        return MPI_Finalize();
    } else if (argc > 2) {
        atexit(finalize);
        GUEST(void, exit_in_a_scope, void)();
    }
    from_rust();
    to_rust();
    MPI_Finalize();
    CHECK_EQ(sum(1), -1);
    /* Its exit handler must outlive this. */
    return dlclose(guest);
}
