! What a program imports from an mpi_f08 module, within MPI 3.1. Needs 2 ranks, and the name of a file to create.
module callbacks
    use, intrinsic :: iso_c_binding
    use mpi_f08
    implicit none
    integer, parameter :: aint = MPI_ADDRESS_KIND
    ! The handle that a callback got last.
    integer :: seen = -1
contains
    subroutine add(in, inout, count, datatype)
        type(c_ptr), value :: in, inout
        integer :: count
        type(MPI_Datatype) :: datatype
        integer, pointer :: a(:), b(:)
        integer :: bytes
        call MPI_Type_size(datatype, bytes)
        call c_f_pointer(in, a, [count * bytes / 4])
        call c_f_pointer(inout, b, [count * bytes / 4])
        b = a + b
        seen = datatype%MPI_VAL
    end subroutine

    subroutine on_comm_error(comm, code)
        type(MPI_Comm) :: comm
        integer :: code
        seen = comm%MPI_VAL
    end subroutine

    subroutine on_win_error(win, code)
        type(MPI_Win) :: win
        integer :: code
        seen = win%MPI_VAL
    end subroutine

    subroutine on_file_error(file, code)
        type(MPI_File) :: file
        integer :: code
        seen = file%MPI_VAL
    end subroutine

    subroutine on_type_copy(datatype, key, state, value, copy, flag, e)
        type(MPI_Datatype) :: datatype
        integer :: key, e
        integer(aint) :: state, value, copy
        logical :: flag
        seen = datatype%MPI_VAL
        copy = value + state; flag = .true.; e = MPI_SUCCESS
    end subroutine

    subroutine on_win_delete(win, key, value, state, e)
        type(MPI_Win) :: win
        integer :: key, e
        integer(aint) :: value, state
        seen = win%MPI_VAL
        e = MPI_SUCCESS
    end subroutine
end module

program portable
    use callbacks
    implicit none
    integer :: rank

    call MPI_Init()
    call PMPI_Comm_rank(MPI_COMM_WORLD, rank)
    call check(MPI_SUM == MPI_SUM .and. MPI_INTEGER /= MPI_REAL .and. .not. MPI_COMM_SELF == MPI_COMM_WORLD, 'comparisons')
    call check(MPI_Wtime() >= 0 .and. MPI_Wtick() > 0, 'the clock')
    call polymorphic_handles
    call sizes
    call sentinels
    call statuses
    call operators
    call attributes
    call window
    call file
    call MPI_Finalize()
contains
    include 'check.inc'

    subroutine polymorphic_handles
        class(*), allocatable :: handle, other, status
        type(MPI_Status) :: given
        given%MPI_TAG = 5
        allocate (handle, source=MPI_COMM_SELF)
        allocate (other, source=MPI_SUM)
        allocate (status, source=given)
        call check(transfer(handle, 0) == MPI_COMM_SELF%MPI_VAL, 'a copy of a polymorphic handle')
        call check(storage_size(status) == storage_size(given), 'the size of a polymorphic status')
        call check(.not. same_type_as(handle, other), 'the dynamic types of handles')
    end subroutine

    subroutine sizes
        integer :: bytes(4)
        integer(2) :: cube(2, 2, 2) = 0
        call MPI_Sizeof(1d0, bytes(1))
        call MPI_Sizeof(cube, bytes(2))
        call MPI_Sizeof([(0d0, 0d0)], bytes(3))
        call MPI_Sizeof(.true., bytes(4))
        call check(all(bytes == [8, 2, 16, 4]), 'MPI_Sizeof')
    end subroutine

    subroutine sentinels
        integer :: total, in, out
        integer, volatile :: far
        integer(aint) :: address(1)
        logical :: weighted
        type(MPI_Datatype) :: absolute
        type(MPI_Request) :: requests(4)
        type(MPI_Comm) :: graph
        total = rank + 1
        call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD)
        call check(total == 3, 'MPI_IN_PLACE')

        call MPI_Get_address(far, address(1))
        call MPI_Type_create_hindexed(1, [1], address, MPI_INTEGER, absolute)
        call MPI_Type_commit(absolute)
        requests = MPI_REQUEST_NULL
        call MPI_Irecv(MPI_BOTTOM, 1, absolute, 0, 7, MPI_COMM_SELF, requests(1))
        call MPI_Isend(total, 1, MPI_INTEGER, 0, 7, MPI_COMM_SELF, requests(2))
        call MPI_Waitall(4, requests, MPI_STATUSES_IGNORE)
        call check(far == 3 .and. requests(1) == MPI_REQUEST_NULL, 'MPI_BOTTOM')
        call MPI_Sendrecv(4, 1, MPI_INTEGER, 0, 7, total, 1, MPI_INTEGER, 0, 7, MPI_COMM_SELF, MPI_STATUS_IGNORE)
        call check(MPI_STATUS_IGNORE%MPI_TAG == 0 .and. MPI_STATUSES_IGNORE(1)%MPI_TAG == 0, 'ignored statuses')
        call MPI_Type_free(absolute)

        call MPI_Dist_graph_create_adjacent(MPI_COMM_SELF, 1, [0], MPI_UNWEIGHTED, 1, [0], MPI_UNWEIGHTED, &
            MPI_INFO_NULL, .false., graph)
        call MPI_Dist_graph_neighbors_count(graph, in, out, weighted)
        call check(in == 1 .and. .not. weighted, 'MPI_UNWEIGHTED')
        call MPI_Comm_free(graph)
    end subroutine

    subroutine statuses
        ! The statuses start at an odd multiple of 4 bytes.
        type, bind(C) :: padded
            integer(c_int) :: padding
            type(MPI_Status) :: many(2)
        end type
        type(padded), allocatable :: room
        type(MPI_Request) :: requests(2)
        type(MPI_Message) :: message
        integer, asynchronous :: values(3)
        integer :: count
        allocate (room)
        call MPI_Isend([1, 2, 3], 3, MPI_INTEGER, 1 - rank, 9, MPI_COMM_WORLD, requests(1))
        call MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, message, room%many(1))
        call MPI_Imrecv(values, 3, MPI_INTEGER, message, requests(2))
        call MPI_Waitall(2, requests, room%many)
        call MPI_Get_count(room%many(2), MPI_INTEGER, count)
        call check(room%many(2)%MPI_SOURCE == 1 - rank .and. room%many(2)%MPI_TAG == 9 .and. count == 3, 'a status')
        call check(all(values == [1, 2, 3]) .and. message == MPI_MESSAGE_NULL, 'a matched receive')
    end subroutine

    subroutine operators
        type(MPI_Op) :: op
        type(MPI_Datatype) :: pair
        integer :: values(2), i
        call MPI_Type_contiguous(2, MPI_INTEGER, pair)
        call MPI_Type_commit(pair)
        values = 0
        ! A program may make any number of operators from one procedure.
        do i = 1, 1000
            call MPI_Op_create(add, .true., op)
            call MPI_Reduce_local([1, 2], values, 1, pair, op)
            call check(seen == pair%MPI_VAL, 'an operator gets a derived datatype')
            call MPI_Reduce_local([1, 2], values, 2, MPI_INTEGER, op)
            call check(seen == MPI_INTEGER%MPI_VAL, 'an operator gets a predefined datatype')
            call MPI_Op_free(op)
        end do
        call check(all(values == [2000, 4000]), 'an operator')
        call MPI_Type_free(pair)
    end subroutine

    subroutine attributes
        type(MPI_Datatype) :: pair, copy
        type(MPI_Comm) :: comm
        type(MPI_Errhandler) :: handler
        integer :: key, e
        integer(aint) :: value
        logical :: found
        call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, value, found)
        call check(found .and. value >= 32767 .and. value <= huge(0), 'MPI_TAG_UB')

        call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, key, 0_aint)
        call MPI_Comm_set_attr(MPI_COMM_WORLD, key, 2_aint**40)
        call MPI_Comm_dup(MPI_COMM_WORLD, comm)
        call MPI_Comm_get_attr(comm, key, value, found)
        call check(found .and. value == 2_aint**40, 'MPI_COMM_DUP_FN')
        call MPI_Comm_create_errhandler(on_comm_error, handler)
        call MPI_Comm_set_errhandler(comm, handler)
        call MPI_Send(1, 1, MPI_INTEGER, 99, 0, comm, e)
        call check(e /= MPI_SUCCESS .and. seen == comm%MPI_VAL, 'the error handler of a communicator')
        call MPI_Comm_free(comm)

        call MPI_Type_create_keyval(on_type_copy, MPI_TYPE_NULL_DELETE_FN, key, 10_aint)
        call MPI_Type_contiguous(2, MPI_INTEGER, pair)
        call MPI_Type_set_attr(pair, key, 1_aint)
        call MPI_Type_dup(pair, copy)
        call MPI_Type_get_attr(copy, key, value, found)
        call check(found .and. value == 11 .and. seen == pair%MPI_VAL, 'the attribute of a datatype')
        call MPI_Type_free(pair)
        call MPI_Type_free(copy)
    end subroutine

    subroutine window
        type(c_ptr) :: base
        type(MPI_Win) :: win
        type(MPI_Errhandler) :: handler
        integer, pointer, volatile :: cell
        integer :: key
        call MPI_Win_allocate(4_aint, 4, MPI_INFO_NULL, MPI_COMM_WORLD, base, win)
        call c_f_pointer(base, cell)
        call MPI_Win_fence(0, win)
        call MPI_Put(rank, 1, MPI_INTEGER, 1 - rank, 0_aint, 1, MPI_INTEGER, win)
        call MPI_Win_fence(0, win)
        call check(cell == 1 - rank, 'MPI_Put')
        call MPI_Win_create_errhandler(on_win_error, handler)
        call MPI_Win_set_errhandler(win, handler)
        call MPI_Win_call_errhandler(win, MPI_ERR_OTHER)
        call check(seen == win%MPI_VAL, 'the error handler of a window')
        seen = -1
        call MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, on_win_delete, key, 0_aint)
        call MPI_Win_set_attr(win, key, 1_aint)
        call MPI_Win_delete_attr(win, key)
        call check(seen == win%MPI_VAL, 'the attribute of a window')
        call MPI_Win_free(win)
    end subroutine

    subroutine file
        character(len=1000) :: path
        type(MPI_File) :: handle
        type(MPI_Errhandler) :: handler
        integer(MPI_OFFSET_KIND) :: bytes
        call get_command_argument(1, path)
        call MPI_File_open(MPI_COMM_WORLD, path, MPI_MODE_CREATE + MPI_MODE_RDWR + MPI_MODE_DELETE_ON_CLOSE, &
            MPI_INFO_NULL, handle)
        call MPI_File_write_at_all(handle, 4_MPI_OFFSET_KIND * rank, rank, 1, MPI_INTEGER, MPI_STATUS_IGNORE)
        call MPI_Barrier(MPI_COMM_WORLD)
        call MPI_File_get_size(handle, bytes)
        call check(bytes == 8, 'the size of a file')
        call MPI_File_create_errhandler(on_file_error, handler)
        call MPI_File_set_errhandler(handle, handler)
        call MPI_File_call_errhandler(handle, MPI_ERR_OTHER)
        call check(seen == handle%MPI_VAL, 'the error handler of a file')
        call MPI_File_close(handle)
        call check(handle == MPI_FILE_NULL, 'a closed file')
    end subroutine
end program
