! Makes calls for tool.c to count. Needs 1 rank.
program traced
#include "binding.h"
    HANDLE(MPI_Datatype) :: types(1)
    integer :: from(4), to(4), size, e

    call MPI_Init(e)
    from = 1
    call MPI_Send(from, 1, MPI_INTEGER, MPI_PROC_NULL, 0, MPI_COMM_WORLD, e)
    call MPI_Send(from(::2), 2, MPI_INTEGER, MPI_PROC_NULL, 0, MPI_COMM_WORLD, e)
    call PMPI_Send(from, 1, MPI_INTEGER, MPI_PROC_NULL, 0, MPI_COMM_WORLD, e)
    call MPI_Comm_size(MPI_COMM_WORLD, size, e)
    ! To translate this, the library asks for the size of the communicator. That is not the program's call.
    types = MPI_INTEGER
    call MPI_Alltoallw(from, [1], [0], types, to, [1], [0], types, MPI_COMM_WORLD, e)
    if (size /= 1 .or. to(1) /= 1) error stop 1
    call MPI_Finalize(e)
end program
