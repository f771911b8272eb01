/* A floating-point sum has the same bits on every rank, whatever its length, form and path. Prints them. */

#include "forms.h"

enum { LONGEST = 100000, SAMPLE = 8 };

int main(void) {
    MPI_Init(NULL, NULL);
    use(MPI_COMM_WORLD, 0);
    static double in[LONGEST], out[LONGEST], first[SAMPLE], roots[SAMPLE];
    for (int i = 0; i < LONGEST; i++) in[i] = 1.0 / (3 + rank * 7 + i % SAMPLE) * (rank % 3 ? 1e3 : -1.1);
    MPI_Allreduce(in, first, SAMPLE, MPI_DOUBLE, MPI_SUM, comm);
    for (int warm = 0; warm < 2; warm++, warm_up(comm))
        for (form = 0; form < FORMS; form++)
            for (int count = 1; count <= LONGEST; count *= 10) {
                RUN(Allreduce, allreduce, in, out, count, MPI_DOUBLE, MPI_SUM, comm);
                for (int i = 0; i < count; i++) CHECK(out[i] == first[i % SAMPLE]);
                memset(out, 0, sizeof out);
                RUN(Reduce, reduce, in, out, count, MPI_DOUBLE, MPI_SUM, size / 2, comm);
                for (int i = 0; i < count && rank == size / 2; i++) CHECK(out[i] == first[i % SAMPLE]);
            }
    memcpy(roots, first, sizeof first);
    MPI_Bcast(roots, SAMPLE, MPI_DOUBLE, 0, comm);
    CHECK(!memcmp(roots, first, sizeof first));
    for (int i = 0; i < SAMPLE && rank == 0; i++) printf("%a\n", first[i]);
    return MPI_Finalize();
}
