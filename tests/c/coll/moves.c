/* The collectives that move data, against a serial reference. Some ranks use a layout with gaps. */

#include "forms.h"

enum { UNTOUCHED = -7, MOST_RANKS = 16 };

/* One side of a call: blocks of ints, `stride` apart, and in a v form in reverse order with a gap. */
typedef struct {
    int *data, *expected, length, stride, counts[MOST_RANKS], at[MOST_RANKS], bytes[MOST_RANKS];
    MPI_Datatype type, types[MOST_RANKS];
} side;

static MPI_Datatype gapped;
static int count, varying, in_place;

/* The length of the block between two ranks. */
static int between(int a, int b) { return varying ? (a + b) % 3 * count : count; }

/* Has `blocks` blocks. Each has the length between its number, or `own` if it is alone, and `other`. */
static side make(int blocks, int own, int other, int salt) {
    side s = {.stride = 1 + (rank + salt) % 2};
    s.type = s.stride == 2 ? gapped : MPI_INT;
    for (int i = 0; i < abs(blocks); i++) {
        int block = varying ? abs(blocks) - 1 - i : i;
        s.counts[block] = between(blocks < 0 ? own : block, other);
        s.at[block] = s.length;
        s.bytes[block] = s.length * s.stride * (int)sizeof(int);
        s.types[block] = s.type;
        s.length += s.counts[block] + varying;
    }
    s.length = s.length * s.stride + 1;
    s.data = malloc(2 * s.length * sizeof(int));
    s.expected = s.data + s.length;
    for (int i = 0; i < 2 * s.length; i++) s.data[i] = UNTOUCHED;
    return s;
}
static side one(int own, int other, int salt) { return make(-1, own, other, salt); }
static side each(int other, int salt) { return make(partners, 0, other, salt); }

static void write_block(side *s, int *to, int block, int group, int from, int target) {
    for (int i = 0; i < s->counts[block]; i++)
        to[(s->at[block] + i) * s->stride] = ((i * 17 + from) * 17 + target) * 2 + group;
}
static void give(side *s, int block, int to) { write_block(s, s->data, block, our_side, rank, to); }
static void expect(side *s, int block, int from, int to) { write_block(s, s->expected, block, their_side, from, to); }

static void verify(const char *name, side *in, side *out) {
    for (int i = 0; i < out->length; i++)
        if (out->data[i] != out->expected[i])
            FAIL("%s (form %d, inter %d, count %d, varying %d, in place %d): int %d is %d, not %d", name, form,
                 inter, count, varying, in_place, i, out->data[i], out->expected[i]);
    if (in) free(in->data);
    free(out->data);
}

static void bcast(int root) {
    side s = one(0, 0, 0);
    if (is_root(root)) give(&s, 0, 0);
    if (is_root(root) || is_member()) write_block(&s, s.expected, 0, 0, root, 0);
    RUN(Bcast, bcast, s.data, count, s.type, root_argument(root), comm);
    verify("bcast", NULL, &s);
}

static void gather(int root) {
    side in = one(rank, root, 0), out = each(root, 1);
    const void *source = in_place && is_root(root) ? MPI_IN_PLACE : in.data;
    source == MPI_IN_PLACE ? give(&out, rank, root) : give(&in, 0, root);
    for (int from = 0; from < partners && is_root(root); from++) expect(&out, from, from, root);
    if (varying)
        RUN(Gatherv, gatherv, source, in.counts[0], in.type, out.data, out.counts, out.at, out.type,
            root_argument(root), comm);
    else
        RUN(Gather, gather, source, count, in.type, out.data, count, out.type, root_argument(root), comm);
    verify("gather", &in, &out);
}

static void scatter(int root) {
    side in = each(root, 0), out = one(rank, root, 1);
    void *target = in_place && is_root(root) ? MPI_IN_PLACE : out.data;
    for (int to = 0; to < partners; to++) give(&in, to, to);
    if (is_member() && target != MPI_IN_PLACE) expect(&out, 0, root, rank);
    if (varying)
        RUN(Scatterv, scatterv, in.data, in.counts, in.at, in.type, target, out.counts[0], out.type,
            root_argument(root), comm);
    else
        RUN(Scatter, scatter, in.data, count, in.type, target, count, out.type, root_argument(root), comm);
    verify("scatter", &in, &out);
}

static void allgather(void) {
    side in = one(rank, 1, 0), out = each(1, 1);
    const void *source = in_place ? MPI_IN_PLACE : in.data;
    in_place ? give(&out, rank, 0) : give(&in, 0, 0);
    for (int from = 0; from < partners; from++) expect(&out, from, from, 0);
    if (varying)
        RUN(Allgatherv, allgatherv, source, in.counts[0], in.type, out.data, out.counts, out.at, out.type, comm);
    else
        RUN(Allgather, allgather, source, count, in.type, out.data, count, out.type, comm);
    verify("allgather", &in, &out);
}

static void alltoall(int with_types) {
    side in = each(rank, 0), out = each(rank, 1);
    const void *source = in_place ? MPI_IN_PLACE : in.data;
    for (int other = 0; other < partners; other++) {
        give(in_place ? &out : &in, other, other);
        expect(&out, other, other, rank);
    }
    if (with_types)
        RUN(Alltoallw, alltoallw, source, in.counts, in.bytes, in.types, out.data, out.counts, out.bytes,
            out.types, comm);
    else if (varying)
        RUN(Alltoallv, alltoallv, source, in.counts, in.at, in.type, out.data, out.counts, out.at, out.type, comm);
    else
        RUN(Alltoall, alltoall, source, count, in.type, out.data, count, out.type, comm);
    verify("alltoall", &in, &out);
}

static void all(void) {
    const int counts[] = {0, 1, 75, 21011};
    RUN(Barrier, barrier, comm);
    for (int i = 0; i < 4; i++)
        for (varying = 0; varying < 2; varying++)
            for (in_place = 0; in_place < 2 - inter; in_place++) {
                int root = (i + in_place) % 2 * last_root();
                count = counts[i];
                if (!varying) bcast(root);
                gather(root);
                scatter(root);
                allgather();
                alltoall(0);
                if (varying && i < 3) alltoall(1);
            }
    /* Longer than any ring or window. */
    count = 700001;
    varying = in_place = 0;
    if (form == BLOCKING) bcast(last_root());
    count /= size + partners;
    if (form == BLOCKING && !inter) allgather(), alltoall(0);
}

int main(void) {
    MPI_Init(NULL, NULL);
    CHECK(size_of(MPI_COMM_WORLD) <= MOST_RANKS);
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &gapped);
    MPI_Type_commit(&gapped);
    in_every_form(all);
    return MPI_Finalize();
}
