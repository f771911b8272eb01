/* Grids, graphs and the neighbourhood collectives on them. */

#include "../coll/forms.h"

/* Block `i` must come from rank `sources[i]`, which sent it as its block `blocks[i]`. */
static void exchanges(MPI_Comm topology, int degree, const int *sources, const int *blocks) {
    int me = rank_in(topology), in[8], out[8], ones[8], at[8], reversed[8];
    MPI_Aint bytes[8];
    MPI_Datatype types[8];
    for (int i = 0; i < degree; i++) {
        in[i] = me * 10 + i, ones[i] = 1, at[i] = i, reversed[i] = degree - 1 - i;
        bytes[i] = i * (MPI_Aint)sizeof(int), types[i] = MPI_INT;
    }
    for (form = 0; form < FORMS; form++)
        for (int kind = 0; kind < 5; kind++) {
            memset(out, -1, sizeof out);
            if (kind == 0) RUN(Neighbor_allgather, neighbor_allgather, in, 1, MPI_INT, out, 1, MPI_INT, topology);
            if (kind == 1)
                RUN(Neighbor_allgatherv, neighbor_allgatherv, in, 1, MPI_INT, out, ones, reversed, MPI_INT, topology);
            if (kind == 2) RUN(Neighbor_alltoall, neighbor_alltoall, in, 1, MPI_INT, out, 1, MPI_INT, topology);
            if (kind == 3)
                RUN(Neighbor_alltoallv, neighbor_alltoallv, in, ones, at, MPI_INT, out, ones, reversed, MPI_INT,
                    topology);
            if (kind == 4)
                RUN(Neighbor_alltoallw, neighbor_alltoallw, in, ones, bytes, types, out, ones, bytes, types, topology);
            for (int i = 0; i < degree; i++)
                CHECK_EQ(out[kind % 2 ? reversed[i] : i],
                         sources[i] == MPI_PROC_NULL ? -1 : sources[i] * 10 + (kind < 2 ? 0 : blocks[i]));
        }
}

static int kind_of(MPI_Comm topology) {
    int kind;
    MPI_Topo_test(topology, &kind);
    return kind;
}

/* The last rank of an odd number is left out. The periodic dimension has one or two ranks. */
static void grid(void) {
    int width = size > 1 ? 2 : 1, dims[] = {0, width}, got[2], periods[2], coords[2], sources[4], found;
    MPI_Comm made, cart, row;
    MPI_Dims_create(size / width * width, 2, dims);
    MPI_Cart_create(comm, 2, dims, (int[]){0, 1}, 1, &made);
    MPI_Cart_map(comm, 2, dims, (int[]){0, 1}, &found);
    CHECK_EQ(found, rank < dims[0] * width ? rank : MPI_UNDEFINED);
    CHECK_EQ(made == MPI_COMM_NULL, found == MPI_UNDEFINED);
    MPI_Comm refused = MPI_COMM_SELF;
    CHECK_CLASS(MPI_Cart_create(comm, 1, (int[]){size + 1}, dims, 0, &refused), MPI_ERR_ARG);
    CHECK(refused == MPI_COMM_NULL);
    if (made == MPI_COMM_NULL) return;
    MPI_Comm_dup(made, &cart);
    CHECK_EQ(kind_of(cart), MPI_CART);
    MPI_Cart_get(cart, 2, got, periods, coords);
    CHECK(got[0] == size / width && got[1] == width && !periods[0] && periods[1]);
    CHECK(coords[0] == rank / width && coords[1] == rank % width);
    MPI_Cart_rank(cart, (int[]){coords[0], coords[1] - 3 * width}, &found);
    CHECK_EQ(found, rank);
    CHECK_CLASS(MPI_Cart_rank(cart, (int[]){-1, 0}, &found), MPI_ERR_ARG);
    for (int axis = 0; axis < 2; axis++) MPI_Cart_shift(cart, axis, 1, sources + 2 * axis, sources + 2 * axis + 1);
    CHECK_EQ(sources[0], coords[0] ? rank - width : MPI_PROC_NULL);
    CHECK_EQ(sources[1], coords[0] + 1 < dims[0] ? rank + width : MPI_PROC_NULL);
    CHECK(sources[2] == (rank ^ (width - 1)) && sources[3] == sources[2]);
    exchanges(cart, 4, sources, (int[]){1, 0, 3, 2});
    MPI_Cart_sub(cart, (int[]){1, 0}, &row);
    CHECK(rank_in(row) == coords[0] && size_of(row) == dims[0]);
    MPI_Allreduce(coords + 1, &found, 1, MPI_INT, MPI_SUM, row);
    CHECK_EQ(found, coords[1] * dims[0]);
    MPI_Cart_sub(cart, (int[]){0, 0}, &row);
    MPI_Cartdim_get(row, &found);
    CHECK(found == 0 && size_of(row) == 1);
}

/* An empty topology is no error: it leaves every rank out, however long its other dimensions are. */
static void empty(void) {
    int grids[][2] = {{2, 0}, {0, 0}, {0, size + 1}}, zeros[] = {0, 0}, found;
    MPI_Comm made;
    for (int i = 0; i < 3; i++) {
        found = rank, made = MPI_COMM_SELF;
        CHECK_EQ(MPI_Cart_map(comm, 2, grids[i], zeros, &found), MPI_SUCCESS);
        CHECK_EQ(MPI_Cart_create(comm, 2, grids[i], zeros, 0, &made), MPI_SUCCESS);
        CHECK(found == MPI_UNDEFINED && made == MPI_COMM_NULL);
    }
    found = rank, made = MPI_COMM_SELF;
    CHECK_EQ(MPI_Graph_map(comm, 0, zeros, zeros, &found), MPI_SUCCESS);
    CHECK_EQ(MPI_Graph_create(comm, 0, zeros, zeros, 0, &made), MPI_SUCCESS);
    CHECK(found == MPI_UNDEFINED && made == MPI_COMM_NULL);
    CHECK_CLASS(MPI_Cart_map(comm, 2, (int[]){0, -1}, zeros, &found), MPI_ERR_DIMS);
    CHECK_CLASS(MPI_Cart_create(comm, 2, (int[]){-1, -1}, zeros, 0, &made), MPI_ERR_DIMS);
}

static void rings(void) {
    int before = (rank + size - 1) % size, after = (rank + 1) % size, index[size], edges[2 * size];
    int nodes, count, weighted, sources[2], targets[2], weights[4];
    MPI_Comm ring;
    for (int i = 0; i < size; i++)
        index[i] = 2 * i + 2, edges[2 * i] = (i + size - 1) % size, edges[2 * i + 1] = (i + 1) % size;
    MPI_Graph_create(comm, size, index, edges, 0, &ring);
    CHECK_EQ(kind_of(ring), MPI_GRAPH);
    MPI_Graphdims_get(ring, &nodes, &count);
    MPI_Graph_neighbors(ring, rank, 2, sources);
    CHECK(nodes == size && count == 2 * size && sources[0] == before && sources[1] == after);
    exchanges(ring, 2, sources, size > 2 ? (int[]){1, 0} : (int[]){0, 1});
    CHECK_CLASS(MPI_Cartdim_get(ring, &count), MPI_ERR_TOPOLOGY);

    /* Each rank declares two edges of the rank before it. */
    MPI_Dist_graph_create(comm, 1, &before, (int[]){2}, (int[]){rank, rank}, (int[]){rank, 9}, MPI_INFO_NULL, 1, &ring);
    CHECK_EQ(kind_of(ring), MPI_DIST_GRAPH);
    MPI_Dist_graph_neighbors(ring, 2, sources, weights, 2, targets, weights + 2);
    CHECK(sources[0] == before && sources[1] == before && targets[0] == after && targets[1] == after);
    CHECK(weights[0] == rank && weights[1] == 9 && weights[2] == after && weights[3] == 9);
    exchanges(ring, 2, sources, (int[]){0, 1});

    MPI_Dist_graph_create_adjacent(comm, 1, &after, MPI_UNWEIGHTED, 1, &before, MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &ring);
    MPI_Dist_graph_neighbors_count(ring, &nodes, &count, &weighted);
    CHECK(nodes == 1 && count == 1 && !weighted);
    exchanges(ring, 1, &after, (int[]){0});
}

int main(void) {
    MPI_Init(NULL, NULL);
    return_errors();
    use(MPI_COMM_WORLD, 0);
    CHECK_EQ(kind_of(comm), MPI_UNDEFINED);
    grid();
    empty();
    rings();
    return MPI_Finalize();
}
