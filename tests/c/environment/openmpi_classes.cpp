// What works of the C++ classes that Open MPI 4.1's mpi.h brings into every C++ file.
#include "check.h"

static void combine(const void *, void *, int, const MPI::Datatype &) {}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI::Intracomm unset, world(MPI_COMM_WORLD);
    CHECK((MPI_Comm)unset == MPI_COMM_NULL && world.Get_size() == 2);

    MPI::Datatype pair = MPI::Datatype(MPI_INT).Create_contiguous(2);
    pair.Free();
    CHECK((MPI_Datatype)pair == MPI_DATATYPE_NULL);

    MPI_Win handle;
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &handle);
    MPI::Win win(handle);
    win.Free();
    CHECK((MPI_Win)win == MPI_WIN_NULL);

    if (argc > 1) MPI::Op().Init(combine, true);
    return MPI_Finalize();
}
