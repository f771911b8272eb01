! A library for host.c, which checks that MPI recognises the library's sentinels. Needs 2 ranks.
subroutine start() bind(C)
#include "binding.h"
    integer :: e
    call MPI_Init(e)
end subroutine

subroutine finish() bind(C)
#include "binding.h"
    integer :: e
    call MPI_Finalize(e)
end subroutine

subroutine use_sentinels() bind(C)
#include "binding.h"
    HANDLE(MPI_Datatype) :: absolute
    HANDLE(MPI_Request) :: requests(3)
    HANDLE(MPI_Comm) :: graph
    integer(MPI_ADDRESS_KIND) :: address(1)
    ! Static data lies beside the sentinels, and must not be taken for one.
    integer, save, volatile :: near(1), total(1)
    integer :: in, out, e
    logical :: weighted

    total = 21
    call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, e)
    call check(total(1) == 42, 'MPI_IN_PLACE')

    near = 0
    call MPI_Get_address(near, address(1), e)
    call MPI_Type_create_hindexed(1, [1], address, MPI_INTEGER, absolute, e)
    call MPI_Type_commit(absolute, e)
    requests = MPI_REQUEST_NULL
    call MPI_Irecv(MPI_BOTTOM, 1, absolute, 0, 7, MPI_COMM_SELF, requests(1), e)
    call MPI_Send(total, 1, MPI_INTEGER, 0, 7, MPI_COMM_SELF, e)
    call MPI_Waitall(3, requests, MPI_STATUSES_IGNORE, e)
    call check(near(1) == 42, 'MPI_BOTTOM')
    call check(all(transfer(MPI_STATUSES_IGNORE, [0]) == 0), 'MPI_STATUSES_IGNORE')
    call MPI_Type_free(absolute, e)
    call MPI_Sendrecv(total, 1, MPI_INTEGER, 0, 7, near, 1, MPI_INTEGER, 0, 7, MPI_COMM_SELF, MPI_STATUS_IGNORE, e)
    call check(all(transfer(MPI_STATUS_IGNORE, [0]) == 0), 'MPI_STATUS_IGNORE')

    call MPI_Dist_graph_create_adjacent(MPI_COMM_SELF, 1, [0], MPI_UNWEIGHTED, 1, [0], MPI_UNWEIGHTED, &
        MPI_INFO_NULL, .false., graph, e)
    call MPI_Dist_graph_neighbors_count(graph, in, out, weighted, e)
    call check(.not. weighted, 'MPI_UNWEIGHTED')
    call MPI_Comm_free(graph, e)
contains
    include 'check.inc'
end subroutine
