! Each kind of argument, through `use mpi` or, with -DINCLUDED, through mpif.h. Needs 3 ranks.
program classic
#ifndef INCLUDED
#define CLASSIC
#endif
#include "binding.h"
    integer, parameter :: aint = MPI_ADDRESS_KIND
    integer :: rank, e, provided, deletions, last_code, last_comm
    common /seen/ deletions, last_code, last_comm
    external :: copy_plus_state, count_deletion, copy_negated, record_error, larger_magnitude, query, release, cancel

    call MPI_Init_thread(MPI_THREAD_FUNNELED, provided, e)
    call check(provided == MPI_THREAD_FUNNELED, 'thread level')
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, e)
    call sentinels
    call requests
    call strings
    call attributes
    call callbacks
    call datatype_arrays
    call window
    call check(abs(MPI_Wtick() - 0.5) < 0.5, 'MPI_Wtick')
#if STANDARD >= 41 || !defined INCLUDED
    ! Older include files do not declare these functions.
    call check(MPI_Aint_diff(MPI_Aint_add(2_aint**40, 5_aint), 1_aint) == 2_aint**40 + 4, 'address arithmetic')
#endif
#ifndef INCLUDED
    call MPI_Sizeof([1d0], provided, e)
    call check(provided == 8, 'MPI_Sizeof')
#endif
    call MPI_Finalize(e)
contains
    include 'check.inc'

    subroutine sentinels
        integer :: total, absolute, graph, in, out, status(MPI_STATUS_SIZE)
        integer, volatile :: far
        integer(aint) :: address(1)
        logical :: weighted
        total = rank + 1
        call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, e)
        call check(total == 6, 'MPI_IN_PLACE')

        call MPI_Get_address(far, address(1), e)
        call MPI_Type_create_hindexed(1, [1], address, MPI_INTEGER, absolute, e)
        call MPI_Type_commit(absolute, e)
        call MPI_Sendrecv(42, 1, MPI_INTEGER, 0, 7, MPI_BOTTOM, 1, absolute, 0, 7, MPI_COMM_SELF, status, e)
        call check(far == 42 .and. status(MPI_TAG) == 7 .and. status(MPI_SOURCE) == 0, 'MPI_BOTTOM and a status')
        call MPI_Sendrecv(43, 1, MPI_INTEGER, 0, 7, MPI_BOTTOM, 1, absolute, 0, 7, MPI_COMM_SELF, MPI_STATUS_IGNORE, e)
        call check(all(MPI_STATUS_IGNORE == 0), 'MPI_STATUS_IGNORE is not written')
        call MPI_Type_free(absolute, e)
        call check(absolute == MPI_DATATYPE_NULL, 'a freed handle')

        call MPI_Dist_graph_create_adjacent(MPI_COMM_SELF, 1, [0], MPI_UNWEIGHTED, 1, [0], MPI_UNWEIGHTED, &
            MPI_INFO_NULL, .false., graph, e)
        call MPI_Dist_graph_neighbors_count(graph, in, out, weighted, e)
        call check(in == 1 .and. .not. weighted, 'MPI_UNWEIGHTED')
    end subroutine

    ! More requests than are translated without allocating.
    subroutine requests
        integer, parameter :: n = 100
        integer :: handles(n), indices(n), statuses(MPI_STATUS_SIZE, n), i, count
        integer, volatile :: values(n)
        do i = 1, n
            call MPI_Irecv(values(i), 1, MPI_INTEGER, 0, i, MPI_COMM_SELF, handles(i), e)
        end do
        call MPI_Send(-1, 1, MPI_INTEGER, 0, n, MPI_COMM_SELF, e)
        call MPI_Waitany(n, handles, i, MPI_STATUS_IGNORE, e)
        call check(i == n .and. handles(n) == MPI_REQUEST_NULL, 'an index counts from 1')
        call MPI_Send(-1, 1, MPI_INTEGER, 0, 1, MPI_COMM_SELF, e)
        call MPI_Waitsome(n, handles, count, indices, statuses, e)
        call check(count == 1 .and. indices(1) == 1 .and. statuses(MPI_TAG, 1) == 1, 'indices count from 1')
        do i = 2, n - 1
            call MPI_Send(-1, 1, MPI_INTEGER, 0, i, MPI_COMM_SELF, e)
        end do
        call MPI_Waitall(n, handles, statuses, e)
        call check(all(values == -1) .and. all(handles == MPI_REQUEST_NULL), 'MPI_Waitall')
        call check(statuses(MPI_TAG, n - 1) == n - 1, 'an array of statuses')
        call MPI_Waitany(n, handles, i, MPI_STATUS_IGNORE, e)
        call check(i == MPI_UNDEFINED, 'no index')
    end subroutine

    subroutine strings
        character(len=MPI_MAX_OBJECT_NAME) :: name
        character(len=12) :: value
        character(len=4) :: short(2)
        integer :: info, length
        logical :: found
        call MPI_Comm_set_name(MPI_COMM_SELF, ' alone  ', e)
        call MPI_Comm_get_name(MPI_COMM_SELF, name, length, e)
        call check(name == ' alone' .and. length == 6, 'a name keeps its indent')
        short = 'keep'
        call MPI_Comm_get_name(MPI_COMM_SELF, short(1), length, e)
        call check(short(1) == ' alo' .and. short(2) == 'keep' .and. length == 4, 'a short string is not overrun')

        call MPI_Info_create(info, e)
        call MPI_Info_set(info, '  key ', ' a value ', e)
#if STANDARD >= 40
        value = 'untouched'
        length = 5
        call MPI_Info_get_string(info, 'other', length, value, found, e)
        call check(.not. found .and. value == 'untouched' .and. length == 5, 'a missing key')
        length = 0
        call MPI_Info_get_string(info, 'key', length, value, found, e)
        call check(found .and. value == 'untouched' .and. length == 7, 'the length alone')
        length = 3
        call MPI_Info_get_string(info, 'key', length, value, found, e)
        call check(value == 'a v' .and. length == 7, 'a cut value')
#endif
        call MPI_Info_get(info, 'key', 100, value, found, e)
        call check(value == 'a value', 'MPI_Info_get')
    end subroutine

    subroutine attributes
        integer :: key, old_key, copy, small
        integer(aint) :: value
        logical :: found
        call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, value, found, e)
        call MPI_Attr_get(MPI_COMM_WORLD, MPI_TAG_UB, small, found, e)
        call check(found .and. value >= 32767 .and. value == small, 'MPI_TAG_UB')

        deletions = 0
        call MPI_Comm_create_keyval(copy_plus_state, count_deletion, key, 10_aint, e)
        call MPI_Keyval_create(copy_negated, MPI_NULL_DELETE_FN, old_key, 0, e)
        call MPI_Comm_set_attr(MPI_COMM_SELF, key, 2_aint**40, e)
        call MPI_Attr_put(MPI_COMM_SELF, old_key, 5, e)
        call MPI_Comm_dup(MPI_COMM_SELF, copy, e)
        call MPI_Comm_get_attr(copy, key, value, found, e)
        call check(found .and. value == 2_aint**40 + 10, 'a copied attribute')
        call MPI_Comm_get_attr(copy, old_key, value, found, e)
        call check(found .and. value == -5, 'an INTEGER attribute keeps its sign')
        call MPI_Comm_free(copy, e)
        call check(deletions == 1, 'a deleted attribute')
    end subroutine

    subroutine callbacks
        integer :: op, handler, comm, value, class, request, status(MPI_STATUS_SIZE)
        integer(aint), volatile :: state
        call MPI_Op_create(larger_magnitude, .true., op, e)
        call MPI_Allreduce(-rank, value, 1, MPI_INTEGER, op, MPI_COMM_WORLD, e)
        call check(value == -2, 'an operator')

        call MPI_Comm_dup(MPI_COMM_WORLD, comm, e)
        call MPI_Comm_create_errhandler(record_error, handler, e)
        call MPI_Comm_set_errhandler(comm, handler, e)
        call MPI_Send(1, 1, MPI_INTEGER, 99, 0, comm, e)
        call check(e == last_code .and. last_comm == comm, 'an error handler')
        call MPI_Error_class(last_code, class, e)
        call check(class == MPI_ERR_RANK, 'the class of an error')

        state = 8
        call MPI_Grequest_start(query, release, cancel, state, request, e)
        call MPI_Grequest_complete(request, e)
        call MPI_Wait(request, status, e)
        call check(status(MPI_TAG) == 8 .and. state == 0, 'a generalized request')
    end subroutine

    subroutine datatype_arrays
        integer :: values(3), integers(3), types(2), pair, line, extent, combiner
        integer(aint) :: addresses(2)
        values = 10 * rank + [0, 1, 2]
        ! The send arguments hold nothing that may be read.
        call MPI_Alltoallw(MPI_IN_PLACE, [0], [0], [0], values, [1, 1, 1], [0, 4, 8], &
            [MPI_INTEGER, MPI_INTEGER, MPI_INTEGER], MPI_COMM_WORLD, e)
        call check(all(values == [0, 10, 20] + rank), 'MPI_Alltoallw')
        call MPI_Cart_create(MPI_COMM_WORLD, 1, [3], [.true.], .false., line, e)
        call MPI_Neighbor_alltoallw([rank, rank], [1, 1], [0_aint, 4_aint], [MPI_INTEGER, MPI_INTEGER], &
            values, [1, 1], [0_aint, 4_aint], [MPI_INTEGER, MPI_INTEGER], line, e)
        call check(all(values(1:2) == modulo(rank + [-1, 1], 3)), 'MPI_Neighbor_alltoallw')

        call MPI_Type_struct(2, [1, 1], [-8, 4], [MPI_REAL, MPI_INTEGER], pair, e)
        call MPI_Type_extent(pair, extent, e)
        call MPI_Type_get_envelope(pair, values(1), values(2), values(3), combiner, e)
        call check(any(combiner == [MPI_COMBINER_STRUCT, MPI_COMBINER_STRUCT_INTEGER]), 'the combiners of MPI 2')
        call MPI_Type_get_contents(pair, 3, 2, 2, integers, addresses, types, e)
        call check(extent == 16 .and. all(addresses == [-8, 4]), 'the INTEGER addresses of MPI 1')
        call check(all(types == [MPI_REAL, MPI_INTEGER]), 'an output array of handles')
    end subroutine

    subroutine window
        integer(aint) :: base, value
        integer :: win
        logical :: found
        call MPI_Win_allocate(24_aint, 4, MPI_INFO_NULL, MPI_COMM_WORLD, base, win, e)
        call MPI_Win_get_attr(win, MPI_WIN_BASE, value, found, e)
        call check(value == base, 'MPI_WIN_BASE')
        call MPI_Win_get_attr(win, MPI_WIN_SIZE, value, found, e)
        call check(value == 24, 'MPI_WIN_SIZE')
        call MPI_Win_get_attr(win, MPI_WIN_DISP_UNIT, value, found, e)
        call check(value == 4, 'MPI_WIN_DISP_UNIT')
        call MPI_Win_free(win, e)
    end subroutine
end program

subroutine copy_plus_state(comm, key, state, value, copy, flag, e)
    integer :: comm, key, e
    integer(8) :: state, value, copy
    logical :: flag
    copy = value + state; flag = .true.; e = 0
end subroutine

subroutine copy_negated(comm, key, state, value, copy, flag, e)
    integer :: comm, key, state, value, copy, e
    logical :: flag
    copy = -value; flag = .true.; e = 0
end subroutine

subroutine count_deletion(comm, key, value, state, e)
    integer :: comm, key, e, deletions, last_code, last_comm
    integer(8) :: state, value
    common /seen/ deletions, last_code, last_comm
    if (value == 2_8**40 + state) deletions = deletions + 1
    e = 0
end subroutine

subroutine record_error(comm, code)
    integer :: comm, code, deletions, last_code, last_comm
    common /seen/ deletions, last_code, last_comm
    last_comm = comm; last_code = code
end subroutine

subroutine larger_magnitude(in, inout, count, datatype)
    integer :: count, datatype, in(count), inout(count)
    where (abs(in) > abs(inout)) inout = in
end subroutine

subroutine query(state, status, e)
#include "binding.h"
    integer(8) :: state
    integer :: status(MPI_STATUS_SIZE), e
#if STANDARD >= 41
    call MPI_Status_set_tag(status, int(state), e)
#else
    status(MPI_TAG) = int(state); e = 0
#endif
end subroutine

subroutine release(state, e)
    integer(8) :: state
    integer :: e
    state = 0; e = 0
end subroutine

subroutine cancel(state, complete, e)
    integer(8) :: state
    logical :: complete
    integer :: e
    e = 0
end subroutine
