/* Reductions and scans against a serial reference: a sum, and an operator that does not commute on a type
 * that has a gap and does not start at its origin. */

#include "forms.h"

enum { UNTOUCHED = 7 };

/* The map x -> scale * x + shift. Under MPI_SUM all four fields are data. */
typedef struct {
    unsigned before, scale, gap, shift;
} cell;

static MPI_Datatype map_type;
static MPI_Op compose_op;
static int count, composing, in_place;

static cell combine(cell left, cell right) {
    if (composing) return (cell){UNTOUCHED, left.scale * right.scale, UNTOUCHED, left.shift * right.scale + right.shift};
    return (cell){left.before + right.before, left.scale + right.scale, left.gap + right.gap, left.shift + right.shift};
}

static void compose(void *in, void *inout, int *length, MPI_Datatype *type) {
    cell *left = in, *right = inout;
    CHECK(*type == map_type);
    for (int i = 0; i < *length; i++) {
        right[i].shift += left[i].shift * right[i].scale;
        right[i].scale *= left[i].scale;
    }
}

static cell operand(int group, int from, int i) {
    unsigned salt = (unsigned)(i * 31 + from * 7 + group);
    return (cell){UNTOUCHED, 2 * salt + 3, UNTOUCHED, salt * salt};
}

static cell *in, *out;
static const void *source;

static void prepare(int cells, int stays) {
    in = realloc(in, (cells + 1) * sizeof(cell));
    out = realloc(out, (cells + 1) * sizeof(cell));
    for (int i = 0; i <= cells; i++) in[i] = out[i] = (cell){UNTOUCHED, UNTOUCHED, UNTOUCHED, UNTOUCHED};
    for (int i = 0; i < cells; i++) (stays ? out : in)[i] = operand(our_side, rank, i);
    source = stays ? MPI_IN_PLACE : in;
}

/* The result must be cells `first` on of the first `ranks` ranks, combined. */
static void verify(const char *name, int first, int cells, int ranks) {
    for (int i = 0; i < cells; i++) {
        cell sum = operand(their_side, 0, first + i);
        for (int from = 1; from < ranks; from++) sum = combine(sum, operand(their_side, from, first + i));
        if (memcmp(&sum, out + i, sizeof sum))
            FAIL("%s (form %d, inter %d, count %d, composing %d, in place %d): cell %d is wrong", name, form, inter,
                 count, composing, in_place, i);
    }
    if (source != MPI_IN_PLACE) CHECK_EQ(out[cells].scale, UNTOUCHED);
}

static void each_reduction(int root) {
    MPI_Datatype type = composing ? map_type : MPI_UNSIGNED;
    MPI_Op op = composing ? compose_op : MPI_SUM;
    int per_cell = composing ? 1 : 4, n = count * per_cell;

    prepare(count, in_place && is_root(root));
    RUN(Reduce, reduce, source, is_root(root) ? out : NULL, n, type, op, root_argument(root), comm);
    verify("reduce", 0, is_root(root) ? count : 0, partners);

    prepare(count, in_place);
    RUN(Allreduce, allreduce, source, out, n, type, op, comm);
    verify("allreduce", 0, count, partners);

    /* Both groups must have the same total. */
    int share = (count + 15) / 16 * (inter ? partners : 1), counts[16];
    prepare(share * size, in_place);
    RUN(Reduce_scatter_block, reduce_scatter_block, source, out, share * per_cell, type, op, comm);
    verify("reduce_scatter_block", rank * share, share, partners);

    /* Odd ranks leave their shares to the rank before. */
    for (int i = 0; i < size; i++) counts[i] = (i % 2 ? 0 : i + 1 < size ? 2 : 1) * share * per_cell;
    prepare(share * size, in_place);
    RUN(Reduce_scatter, reduce_scatter, source, out, counts, type, op, comm);
    verify("reduce_scatter", rank * share, counts[rank] / per_cell, partners);
    if (inter) return;

    prepare(count, in_place);
    RUN(Scan, scan, source, out, n, type, op, comm);
    verify("scan", 0, count, rank + 1);

    prepare(count, in_place);
    RUN(Exscan, exscan, source, out, n, type, op, comm);
    verify("exscan", 0, rank ? count : 0, rank);
}

static void all(void) {
    const int counts[] = {0, 1, 70, 9001, 150001};
    for (int i = 0; i < 5; i++)
        for (composing = 0; composing < 2; composing++)
            for (in_place = 0; in_place < 2 - inter; in_place++) {
                count = counts[i];
                if (i == 4 && (form != BLOCKING || inter || composing || !in_place)) continue;
                each_reduction((i + in_place) % 2 * last_root());
            }
}

/* Many requests in flight complete in any order, outlive their objects, and can be started again. */
static void overlapping(void) {
    enum { MANY = 20 };
    int mine[MANY], sums[MANY], me = rank_in(MPI_COMM_WORLD), all = size_of(MPI_COMM_WORLD);
    MPI_Request requests[MANY];
    MPI_Comm copy;
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    for (int i = 0; i < MANY; i++)
        MPI_Allreduce_init_c(mine + i, sums + i, 1, MPI_INT, MPI_SUM, copy, MPI_INFO_NULL, requests + i);
    MPI_Comm_free(&copy);
    for (int round = 1; round <= 3; round++) {
        for (int i = 0; i < MANY; i++) mine[i] = round * i + me;
        for (int i = 0; i < MANY; i++) MPI_Start(requests + (i + me) % MANY);
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Waitall(MANY, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < MANY; i++) CHECK_EQ(sums[i], round * i * all + all * (all - 1) / 2);
    }
    for (int i = 0; i < MANY; i++) MPI_Request_free(requests + i);
}

int main(void) {
    MPI_Init(NULL, NULL);
    MPI_Datatype fields;
    MPI_Type_create_indexed_block(2, 1, (int[]){1, 3}, MPI_UNSIGNED, &fields);
    MPI_Type_create_resized(fields, 0, sizeof(cell), &map_type);
    MPI_Type_commit(&map_type);
    MPI_Op_create(compose, 0, &compose_op);
    in_every_form(all);
    overlapping();
    return MPI_Finalize();
}
