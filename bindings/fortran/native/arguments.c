/* Arrays of handles and integers, and the sentinels. */

#include "binding.h"

void *weights(int *address) {
    const void *place = canonical(address);
    if (is_sentinel(place, UNWEIGHTED)) return MPI_UNWEIGHTED;
    return is_sentinel(place, WEIGHTS_EMPTY) ? MPI_WEIGHTS_EMPTY : address;
}

void *errcodes(int *address) {
    return is_sentinel(canonical(address), ERRCODES_IGNORE) ? MPI_ERRCODES_IGNORE : address;
}

Handle *handle_room(Call *call, int64_t count) {
    Handle *values = call->handles + call->handle_count;
    if (count > FEW_HANDLES - call->handle_count) return scratch(call, count * sizeof *values);
    if (count > 0) call->handle_count += count;
    return values;
}

int64_t *widen(Call *call, const int *array, int count) {
    int64_t *values = scratch(call, count > 0 ? count * sizeof *values : 0);
    for (int i = 0; i < count; i++) values[i] = array[i];
    return values;
}

void count_from_one(int *indices, int count) {
    for (int i = 0; i < count; i++) indices[i] += indices[i] != MPI_UNDEFINED;
}

/* The functions below leave a null communicator for the call itself to report, under its own name. */

int peers(const int *f_comm) {
    Handle comm = comm_f2c(*f_comm);
    int inter = 0, size = 0;
    if (comm == MPI_COMM_NULL || PMPI_Comm_test_inter(comm, &inter) != MPI_SUCCESS) return 0;
    (inter ? PMPI_Comm_remote_size : PMPI_Comm_size)(comm, &size);
    return size;
}

int neighbors(const int *f_comm, bool outgoing) {
    Handle comm = comm_f2c(*f_comm);
    int topology = MPI_UNDEFINED, in = 0, out = 0, other = 0;
    if (comm != MPI_COMM_NULL) PMPI_Topo_test(comm, &topology);
    switch (topology) {
    case MPI_CART:
        PMPI_Cartdim_get(comm, &other);
        return 2 * other;
    case MPI_GRAPH:
        PMPI_Comm_rank(comm, &other);
        PMPI_Graph_neighbors_count(comm, other, &out);
        return out;
    case MPI_DIST_GRAPH:
        PMPI_Dist_graph_neighbors_count(comm, &in, &out, &other);
    }
    return outgoing ? out : in;
}

bool is_root(const int *f_comm, int root) {
    Handle comm = comm_f2c(*f_comm);
    int rank;
    return comm != MPI_COMM_NULL && PMPI_Comm_rank(comm, &rank) == MPI_SUCCESS && rank == root;
}
