// A C++ error handler may throw through the library, which goes on working.
#include "check.h"

static void raise_code(MPI_Comm *, int *code, ...) { throw *code; }

template <typename Call> static int thrown_by(Call call) {
    try {
        call();
    } catch (int code) {
        return code;
    }
    return MPI_SUCCESS;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(raise_code, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    CHECK_CLASS(thrown_by([] { MPI_Send(nullptr, 0, MPI_INT, 99, 0, MPI_COMM_WORLD); }), MPI_ERR_RANK);
    CHECK_EQ(thrown_by([] { MPI_Comm_call_errhandler(MPI_COMM_WORLD, MPI_ERR_IO); }), MPI_ERR_IO);
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
