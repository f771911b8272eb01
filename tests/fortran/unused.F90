! Arguments that a call does not use may be unallocated or disassociated. Needs 3 ranks.
program unused
#include "binding.h"
    HANDLE(MPI_Comm), parameter :: world = MPI_COMM_WORLD
    HANDLE(MPI_Datatype), parameter :: int = MPI_INTEGER
    HANDLE(MPI_Request) :: request
    HANDLE(MPI_Comm) :: other
    integer :: rank, e

    call MPI_Init(e)
    call MPI_Comm_get_parent(other, e)
    if (other == MPI_COMM_NULL) then
        call MPI_Comm_rank(world, rank, e)
        call fill_stack
        call outside_the_root
        call fill_stack
        call without_data
        call fill_stack
        call spawn
    end if
    call MPI_Comm_disconnect(other, e)
    call MPI_Finalize(e)
contains
    include 'check.inc'

    ! Leaves large bounds for the descriptors of the next procedure.
    subroutine fill_stack
        integer(8), volatile :: stack(4096)
        integer :: i
        stack = [(i * 1000003_8, i=1, size(stack))]
    end subroutine

    subroutine wait
        call MPI_Wait(request, MPI_STATUS_IGNORE, e)
    end subroutine

    subroutine outside_the_root
        integer, allocatable, asynchronous :: all_rows(:, :), counts(:), offsets(:), total(:)
        integer, asynchronous :: row(2)
        if (rank == 0) then
            allocate (all_rows(2, 3), total(2), source=0)
            allocate (counts(3), source=2)
            allocate (offsets(3), source=[4, 2, 0])
        end if
        row = rank
        call MPI_Gather(row, 2, int, all_rows, 2, int, 0, world, e)
        call MPI_Scatterv(all_rows, counts, offsets, int, row, 2, int, 0, world, e)
        call check(all(row == 2 - rank), 'MPI_Gather and MPI_Scatterv')
        call MPI_Gatherv(row, 2, int, all_rows, counts, offsets, int, 0, world, e)
        call MPI_Scatter(all_rows, 2, int, row, 2, int, 0, world, e)
        call check(all(row == rank), 'MPI_Gatherv and MPI_Scatter')
        call MPI_Igatherv(row, 2, int, all_rows, counts, offsets, int, 0, world, request, e)
        call wait
        call MPI_Iscatter(all_rows, 2, int, row, 2, int, 0, world, request, e)
        call wait
        call check(all(row == 2 - rank), 'MPI_Igatherv and MPI_Iscatter')
        call MPI_Reduce(row, total, 2, int, MPI_SUM, 0, world, e)
        if (rank == 0) call check(all(total == 3), 'MPI_Reduce')
        call MPI_Reduce_init(row, total, 2, int, MPI_MAX, 0, world, MPI_INFO_NULL, request, e)
        call MPI_Start(request, e)
        call wait
        call MPI_Request_free(request, e)
        if (rank == 0) call check(all(total == 2), 'MPI_Reduce_init')
        call MPI_Exscan(row, total, 0, int, MPI_SUM, world, e)
    end subroutine

    subroutine without_data
        integer, allocatable, asynchronous :: none(:, :), zeros(:), freed(:, :)
        integer, pointer, contiguous, asynchronous :: nowhere(:, :)
        HANDLE(MPI_Datatype), allocatable :: types(:)
        HANDLE(MPI_Request), allocatable :: requests(:)
        HANDLE(MPI_Win) :: win
        HANDLE(MPI_Comm) :: graph
        integer, asynchronous :: some(6)
        nullify (nowhere)
        allocate (freed(3, 3))
        deallocate (freed)
        call MPI_Sendrecv(none, 0, int, rank, 0, nowhere, 0, int, rank, 0, world, MPI_STATUS_IGNORE, e)
        call MPI_Sendrecv(freed, 5, int, MPI_PROC_NULL, 0, none, 5, int, MPI_PROC_NULL, 0, world, MPI_STATUS_IGNORE, e)
        call MPI_Irecv(nowhere, 5, int, MPI_PROC_NULL, 0, world, request, e)
        call wait
        some = 1
        call MPI_Send(some(::2), 9, int, MPI_PROC_NULL, 0, world, e)
        call MPI_Bcast(none, 0, int, 0, world, e)
        call MPI_Allreduce(none, nowhere, 0, int, MPI_SUM, world, e)
        call MPI_Iallgather(none, 0, int, nowhere, 0, int, world, request, e)
        call wait
        call MPI_Alltoallv(none, [0, 0, 0], [0, 0, 0], int, nowhere, [0, 0, 0], [0, 0, 0], int, world, e)
        some(:3) = rank
        call MPI_Alltoallw(MPI_IN_PLACE, zeros, zeros, types, some, [1, 1, 1], [0, 4, 8], [int, int, int], world, e)
        call check(all(some(:3) == [0, 1, 2]), 'MPI_Alltoallw in place')
        call MPI_Waitall(0, requests, MPI_STATUSES_IGNORE, e)
        call MPI_Dist_graph_create_adjacent(world, 0, zeros, zeros, 0, zeros, zeros, MPI_INFO_NULL, .false., graph, e)
        call MPI_Neighbor_alltoallv(none, zeros, zeros, int, nowhere, zeros, zeros, int, graph, e)
        call MPI_Comm_free(graph, e)

        call MPI_Win_create(none, 0_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, world, win, e)
        call MPI_Win_fence(0, win, e)
        call MPI_Put(nowhere, 5, int, MPI_PROC_NULL, 0_MPI_ADDRESS_KIND, 5, int, win, e)
        call MPI_Win_fence(0, win, e)
        call MPI_Win_free(win, e)
        call MPI_Win_create(some, 12_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, world, win, e)
        call MPI_Win_fence(0, win, e)
        call MPI_Get_accumulate(none, 1, int, some(4), 1, int, 0, 2_MPI_ADDRESS_KIND, 1, int, MPI_NO_OP, win, e)
        call MPI_Fetch_and_op(nowhere, some(5), int, 0, 2_MPI_ADDRESS_KIND, MPI_NO_OP, win, e)
        call MPI_Win_fence(0, win, e)
        call MPI_Win_free(win, e)
        call check(all(some(4:5) == 2), 'MPI_NO_OP')
    end subroutine

    subroutine spawn
        character(len=:), allocatable :: command
        character(len=1), allocatable :: arguments(:)
        allocate (character(len=1000) :: command)
        call get_command_argument(0, command)
        if (rank == 0) allocate (arguments(1), source=' ')
        if (rank /= 0) deallocate (command)
        call MPI_Comm_spawn(command, arguments, 1, MPI_INFO_NULL, 0, world, other, MPI_ERRCODES_IGNORE, e)
    end subroutine
end program
