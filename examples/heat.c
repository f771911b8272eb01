/* The heat equation on a square plate with a hot spot, by explicit time steps.
 *
 * The ranks form a grid, and each owns one block of the plate. Before every step they exchange the edges of
 * their blocks: rows are contiguous, and columns are a strided datatype. At the end rank 0 collects the
 * blocks and checks them against the same computation done alone.
 *
 *     mpicc -O2 heat.c -o heat -lm && rmpirun -n 4 ./heat [CELLS_PER_SIDE [STEPS]]
 */

#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define DIFFUSION 0.2 /* The scheme is stable up to 0.25. */
#define MAX_SIDE 20000
#define TOLERANCE 1e-12

/* A part of the plate. Its array has a border of one cell, for the neighbours' edges. */
typedef struct {
    int top, left, rows, columns;
} Block;

#define AT(cells, block, row, column) ((cells) + (size_t)(row) * ((block).columns + 2) + (column))

static Block block_of(int rank, int down, int across, int side) {
    int y = rank / across, x = rank % across;
    int top = side * y / down, left = side * x / across;
    return (Block){top, left, side * (y + 1) / down - top, side * (x + 1) / across - left};
}

static double *allocate(Block block) {
    double *cells = calloc((size_t)(block.rows + 2) * (block.columns + 2), sizeof *cells);
    if (!cells) {
        perror("heat");
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    return cells;
}

/* The datatype of `part` within the array of `whole`. */
static MPI_Datatype region(Block part, Block whole) {
    int sizes[] = {whole.rows + 2, whole.columns + 2}, subsizes[] = {part.rows, part.columns};
    int starts[] = {part.top - whole.top + 1, part.left - whole.left + 1};
    MPI_Datatype type;
    MPI_Type_create_subarray(2, sizes, subsizes, starts, MPI_ORDER_C, MPI_DOUBLE, &type);
    MPI_Type_commit(&type);
    return type;
}

/* Runs all the steps on one block, whose neighbours are the given ranks or MPI_PROC_NULL. */
static double *simulate(Block b, int side, int steps, int north, int south, int west, int east) {
    double *now = allocate(b), *next = allocate(b);
    for (int i = 1; i <= b.rows; i++)
        for (int j = 1; j <= b.columns; j++) {
            double y = (double)(b.top + i) / side - 0.45, x = (double)(b.left + j) / side - 0.55;
            *AT(now, b, i, j) = 100 * exp(-40 * (x * x + y * y));
        }

    MPI_Datatype row, column;
    MPI_Type_contiguous(b.columns, MPI_DOUBLE, &row);
    MPI_Type_vector(b.rows, 1, b.columns + 2, MPI_DOUBLE, &column);
    MPI_Type_commit(&row);
    MPI_Type_commit(&column);

    for (int step = 0; step < steps; step++) {
        MPI_Comm world = MPI_COMM_WORLD;
        MPI_Request requests[8];
        MPI_Irecv(AT(now, b, 0, 1), 1, row, north, 0, world, &requests[0]);
        MPI_Irecv(AT(now, b, b.rows + 1, 1), 1, row, south, 0, world, &requests[1]);
        MPI_Irecv(AT(now, b, 1, 0), 1, column, west, 0, world, &requests[2]);
        MPI_Irecv(AT(now, b, 1, b.columns + 1), 1, column, east, 0, world, &requests[3]);
        MPI_Isend(AT(now, b, 1, 1), 1, row, north, 0, world, &requests[4]);
        MPI_Isend(AT(now, b, b.rows, 1), 1, row, south, 0, world, &requests[5]);
        MPI_Isend(AT(now, b, 1, 1), 1, column, west, 0, world, &requests[6]);
        MPI_Isend(AT(now, b, 1, b.columns), 1, column, east, 0, world, &requests[7]);
        MPI_Waitall(8, requests, MPI_STATUSES_IGNORE);

        for (int i = 1; i <= b.rows; i++)
            for (int j = 1; j <= b.columns; j++) {
                double here = *AT(now, b, i, j);
                double around = *AT(now, b, i - 1, j) + *AT(now, b, i + 1, j) + *AT(now, b, i, j - 1) +
                                *AT(now, b, i, j + 1);
                *AT(next, b, i, j) = here + DIFFUSION * (around - 4 * here);
            }
        double *old = now;
        now = next;
        next = old;
    }
    MPI_Type_free(&row);
    MPI_Type_free(&column);
    free(next);
    return now;
}

/* Collects every block, and returns whether the plate matches a run on one rank. */
static int check(int ranks, int down, int across, int side, int steps) {
    Block plate = {0, 0, side, side};
    double *parallel = allocate(plate);
    for (int rank = 0; rank < ranks; rank++) {
        MPI_Datatype place = region(block_of(rank, down, across, side), plate);
        MPI_Recv(parallel, 1, place, rank, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Type_free(&place);
    }
    double *serial = simulate(plate, side, steps, MPI_PROC_NULL, MPI_PROC_NULL, MPI_PROC_NULL, MPI_PROC_NULL);
    double peak = 0;
    size_t wrong = 0;
    for (size_t i = 0; i < (size_t)(side + 2) * (side + 2); i++) {
        peak = fmax(peak, parallel[i]);
        wrong += !(fabs(parallel[i] - serial[i]) <= TOLERANCE);
    }
    printf("The hottest cell is at %.4f degrees.\n", peak);
    if (wrong)
        printf("WRONG: %zu cells differ from the serial run.\n", wrong);
    else
        printf("Every cell matches the serial run.\n");
    free(parallel);
    free(serial);
    return !wrong;
}

/* An argument as a number from 0 to `limit`, or -1. */
static int number(const char *text, long limit) {
    char *end;
    long value = strtol(text, &end, 10);
    return end != text && !*end && value >= 0 && value <= limit ? (int)value : -1;
}

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    int across = (int)sqrt(ranks);
    while (ranks % across) across--;
    int down = ranks / across, y = rank / across, x = rank % across;
    int side = argc > 1 ? number(argv[1], MAX_SIDE) : 512, steps = argc > 2 ? number(argv[2], 1 << 30) : 1000;
    if (side < down || steps < 0 || argc > 3) {
        if (rank == 0) fprintf(stderr, "usage: heat [CELLS_PER_SIDE, %d to %d [STEPS]]\n", down, MAX_SIDE);
        MPI_Finalize();
        return 2;
    }

    Block mine = block_of(rank, down, across, side);
    double start = MPI_Wtime();
    double *cells = simulate(mine, side, steps, y > 0 ? rank - across : MPI_PROC_NULL,
                             y < down - 1 ? rank + across : MPI_PROC_NULL, x > 0 ? rank - 1 : MPI_PROC_NULL,
                             x < across - 1 ? rank + 1 : MPI_PROC_NULL);
    double seconds = MPI_Wtime() - start, slowest;
    MPI_Reduce(&seconds, &slowest, 1, MPI_DOUBLE, MPI_MAX, 0, MPI_COMM_WORLD);
    if (rank == 0)
        printf("%d steps of %d x %d cells on %d x %d ranks took %.3f s.\n", steps, side, side, down, across, slowest);

    MPI_Request sending;
    MPI_Datatype interior = region(mine, mine);
    MPI_Isend(cells, 1, interior, 0, 1, MPI_COMM_WORLD, &sending);
    int right = rank != 0 || check(ranks, down, across, side, steps);
    MPI_Wait(&sending, MPI_STATUS_IGNORE);
    MPI_Type_free(&interior);
    free(cells);
    MPI_Finalize();
    return !right;
}
