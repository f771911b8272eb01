/* Two ranks are killed at random moments, in the middle of whatever they do, and the others recover.

   The argument is a seed. A timer of the kernel sends the SIGKILL. The survivors
   check every result that they get, and compare what they have agreed on. For each recovery the first of them prints
   the microseconds from the kill until the last one had the shrunken communicator. */

#include "kills.h"

enum { VICTIMS = 2, MOST_RANKS = 64, MEDIUM = 2000, LARGE = 100000, KINDS = 10 };

/* The kills fall within this many microseconds. In a third of the runs, the second hits the first one's recovery. */
enum { WINDOW = 40000, RECOVERY = 1500 };

static int in[LARGE], out[LARGE];

#define TRY(call)                                                                                           \
    do {                                                                                                    \
        int code_ = (call);                                                                                 \
        if (code_ != MPI_SUCCESS) return code_;                                                             \
    } while (0)

/* One operation of a kind that `step` picks. It either fails, or gives the right result. */
static int work(MPI_Comm comm, int step) {
    int me = rank_in(comm), ranks = size_of(comm), next = (me + 1) % ranks, before = (me + ranks - 1) % ranks;
    int kind = step % KINDS, count = step / KINDS % 4 == 3 ? LARGE : step / KINDS % 2 ? MEDIUM : MOST_RANKS;
    int sum = ranks * step + ranks * (ranks - 1) / 2, each = count / ranks;
    MPI_Request request;
    MPI_Comm made;
    for (int at = 0; at < count; at++) in[at] = step + me;
    switch (kind) {
    case 0: return MPI_Barrier(comm);
    case 1:
        TRY(MPI_Allreduce(in, out, count, MPI_INT, MPI_SUM, comm));
        CHECK(out[0] == sum && out[count - 1] == sum);
        break;
    case 2:
        TRY(MPI_Bcast(in, count, MPI_INT, step % ranks, comm));
        CHECK(in[0] == step + step % ranks && in[count - 1] == in[0]);
        break;
    case 3:
    case 4:
        TRY((kind == 3 ? MPI_Alltoall : MPI_Allgather)(in, each, MPI_INT, out, each, MPI_INT, comm));
        for (int from = 0; from < ranks; from++) CHECK_EQ(out[from * each + each - 1], step + from);
        break;
    case 5:
    case 6:
        TRY(MPI_Sendrecv(in, count, MPI_INT, next, step, out, count, MPI_INT, kind == 5 ? before : MPI_ANY_SOURCE, step,
                         comm, MPI_STATUS_IGNORE));
        CHECK(out[0] == step + before && out[count - 1] == out[0]);
        break;
    case 7:
        TRY(MPI_Iallreduce(in, out, count, MPI_INT, MPI_SUM, comm, &request));
        TRY(MPI_Wait(&request, MPI_STATUS_IGNORE));
        CHECK_EQ(out[count - 1], sum);
        break;
    case 8:
        TRY(MPI_Comm_split(comm, me % 2, me, &made));
        CHECK_EQ(rank_in(made), me / 2);
        MPI_Comm_free(&made);
        break;
    default:
        TRY(MPI_Scan(in, out, count, MPI_INT, MPI_MAX, comm));
        CHECK_EQ(out[count - 1], step + me);
    }
    return MPI_SUCCESS;
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    start();
    CHECK(size > VICTIMS && size <= MOST_RANKS);
    seed(argv[1]);
    int victims[VICTIMS] = {below(size), 0}, recoveries = 0;
    victims[1] = (victims[0] + 1 + below(size - 1)) % size;
    MPI_Comm comm = duplicate(MPI_COMM_WORLD), rest;
    /* Collectives move to shared memory in the 48th call. That comes before the kills, among them, or after. */
    for (int calls = (int[]){60, 60, 40, 0}[below(4)]; calls > 0; calls--) CHECK_OK(MPI_Barrier(comm));
    int64_t deaths[VICTIMS] = {now() + 2000 + below(WINDOW), 0}, recovered[VICTIMS] = {0}, history = 0;
    deaths[1] = deaths[0] + below(below(3) == 0 ? RECOVERY : WINDOW);
    CHECK_OK(MPI_Bcast(deaths, VICTIMS, MPI_INT64_T, 0, MPI_COMM_WORLD));
    meet(comm);
    for (int at = 0; at < VICTIMS; at++)
        if (rank == victims[at]) die_at(deaths[at]);

    while (size_of(comm) > size - VICTIMS) {
        /* Every survivor calls each agreement, so a round of work ends in one whether or not it has failed. */
        int code = MPI_SUCCESS;
        for (int step = 0, is_sound = 1; is_sound;) {
            do code = class_of(work(comm, step));
            while (++step % (2 * KINDS) != 0 && code == MPI_SUCCESS);
            if (code != MPI_SUCCESS) {
                CHECK(code == MPIX_ERR_PROC_FAILED || code == MPIX_ERR_REVOKED);
                CHECK_OK(MPIX_Comm_revoke(comm));
            }
            is_sound = code == MPI_SUCCESS;
            code = MPIX_Comm_agree(comm, &is_sound);
            history = (history * 31 + code * 2 + is_sound) % 1000000007;
            is_sound &= code == MPI_SUCCESS;
        }
        CHECK_OK(MPIX_Comm_shrink(comm, &rest));
        CHECK(size_of(rest) < size_of(comm));
        while (recoveries < size - size_of(rest)) recovered[recoveries++] = now();
        history = history * 31 + size_of(rest);
        /* The first to recover would otherwise take the cores from the last. */
        meet(rest);
        MPI_Comm_free(&comm);
        comm = rest;
    }

    int64_t extremes[2] = {history, -history};
    int members[MOST_RANKS];
    CHECK_OK(MPI_Allreduce(MPI_IN_PLACE, extremes, 2, MPI_INT64_T, MPI_MAX, comm));
    CHECK_EQ(extremes[0], -extremes[1]);
    CHECK_OK(MPI_Allgather(&rank, 1, MPI_INT, members, 1, MPI_INT, comm));
    for (int member = 0, at = 0; member < size; member++)
        if (member != victims[0] && member != victims[1]) CHECK_EQ(members[at++], member);
    CHECK_OK(MPI_Allreduce(MPI_IN_PLACE, recovered, VICTIMS, MPI_INT64_T, MPI_MAX, comm));
    for (int at = 0; at < VICTIMS && rank_in(comm) == 0; at++)
        printf("recovery %lld\n", (long long)(recovered[at] - deaths[at]));
    return finish();
}
