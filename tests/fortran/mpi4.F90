! What MPI 4.0 added to mpi_f08. Needs 2 ranks.
! Open MPI 5.0's module has no large counts, and takes no info for a partitioned message.
program mpi4
    use mpi_f08
    implicit none
#ifdef OPENMPI_MODULE
#define INFO
#else
#define INFO MPI_INFO_NULL,
#endif
    integer, asynchronous :: values(4)
    type(MPI_Request) :: request
    integer :: rank, e

    call MPI_Init()
    call MPI_Comm_rank(MPI_COMM_WORLD, rank)
    values = rank * [1, 2, 3, 4]
    e = -1
    if (rank == 1) call MPI_Psend_init(values, 2, 2_MPI_COUNT_KIND, MPI_INTEGER, 0, 0, MPI_COMM_WORLD, INFO request, e)
    if (rank == 0) call MPI_Precv_init(values, 2, 2_MPI_COUNT_KIND, MPI_INTEGER, 1, 0, MPI_COMM_WORLD, INFO request, e)
    call MPI_Start(request)
    if (rank == 1) call MPI_Pready_range(0, 1, request)
    call MPI_Wait(request, MPI_STATUS_IGNORE)
    call MPI_Request_free(request)
    call check(e == MPI_SUCCESS .and. all(values == [1, 2, 3, 4]), 'a partitioned message')

    call MPI_Allreduce_init(MPI_IN_PLACE, values, 4, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, MPI_INFO_NULL, request)
    call MPI_Start(request)
    call MPI_Wait(request, MPI_STATUS_IGNORE)
    call MPI_Request_free(request)
    call check(all(values == [2, 4, 6, 8]), 'a persistent collective')
#ifndef OPENMPI_MODULE
    call MPI_Allreduce(MPI_IN_PLACE, values(::2), 2_MPI_COUNT_KIND, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD)
    call check(all(values == [4, 4, 12, 8]), 'a large count')
#endif
    call MPI_Finalize()
contains
    include 'check.inc'
end program
