/* Transforms a plane wave with FFTW, which must give one peak. */
#include <assert.h>
#include <complex.h>
#include <fftw3-mpi.h>
#include <math.h>
#include <stdio.h>

enum { ROWS = 190, COLUMNS = 256, PEAK_ROW = 101, PEAK_COLUMN = 7 };

int main(int argc, char **argv) {
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length, rank, size;
    MPI_Get_library_version(version, &length);

    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    fftw_mpi_init();
    ptrdiff_t rows, first;
    fftw_complex *data = fftw_alloc_complex(fftw_mpi_local_size_2d(ROWS, COLUMNS, MPI_COMM_WORLD, &rows, &first));
    /* Measuring tries each of FFTW's ways to transpose. */
    fftw_plan plan = fftw_mpi_plan_dft_2d(ROWS, COLUMNS, data, data, MPI_COMM_WORLD, FFTW_FORWARD, FFTW_MEASURE);
    for (ptrdiff_t i = 0; i < rows * COLUMNS; i++) {
        double row = first + i / COLUMNS, column = i % COLUMNS;
        data[i] = cexp(2 * M_PI * I * (row * PEAK_ROW / ROWS + column * PEAK_COLUMN / COLUMNS));
    }
    fftw_execute(plan);
    for (ptrdiff_t i = 0; i < rows * COLUMNS; i++) {
        int is_peak = first * COLUMNS + i == PEAK_ROW * COLUMNS + PEAK_COLUMN;
        assert(cabs(data[i] - is_peak * ROWS * COLUMNS) < 1e-6);
    }
    if (rank == 0) printf("answer: %d ranks found the peak\nlibrary: %s\n", size, version);
    fftw_destroy_plan(plan);
    fftw_free(data);
    return MPI_Finalize();
}
