! Array sections with gaps, through mpi_f08. Needs 2 ranks.
program sections
    use mpi_f08
    implicit none
    type point
        integer :: x, y
    end type
    type(MPI_Datatype) :: triple
    integer :: rank, other, i

    call MPI_Init()
    call MPI_Comm_rank(MPI_COMM_WORLD, rank)
    other = 1 - rank
    call MPI_Type_contiguous(3, MPI_INTEGER, triple)
    call MPI_Type_commit(triple)
    call check(MPI_SUBARRAYS_SUPPORTED, 'MPI_SUBARRAYS_SUPPORTED')
    call every_count
    call straddling_items
    call collectives
    call kinds_of_array
#ifndef MPICH_MODULE
    ! With MPICH's module, the compiler passes a temporary copy of a component.
    call components
#endif
    call window
    call refusals
    call MPI_Finalize()
contains
    include 'check.inc'

    subroutine every_count
        integer, asynchronous :: from(5, 4, 6), to(4, 7, 3)
        integer :: count, expected(4, 7, 3), flat(18)
        type(MPI_Request) :: requests(2)
        from = reshape([(i, i=1, size(from))], shape(from))
        do count = 0, 18
            to = 0
            call MPI_Irecv(to(2:3, 7:1:-3, :), count, MPI_INTEGER, other, 0, MPI_COMM_WORLD, requests(1))
            call MPI_Isend(from(5:1:-2, 2:3, ::2), count, MPI_INTEGER, other, 0, MPI_COMM_WORLD, requests(2))
            call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
            flat = reshape(from(5:1:-2, 2:3, ::2), [18])
            flat(count + 1:) = 0
            expected = 0
            expected(2:3, 7:1:-3, :) = reshape(flat, [2, 3, 3])
            call check(all(to == expected), 'part of a section')
        end do
    end subroutine

    ! Each item of the datatype spans gaps, so these work on copies.
    subroutine straddling_items
        integer, asynchronous :: from(12), to(12)
        type(MPI_Request) :: requests(2)
        logical :: done
        integer :: round
        call MPI_Recv_init(to(::2), 2, triple, other, 0, MPI_COMM_WORLD, requests(1))
        call MPI_Send_init(from(2::2), 2, triple, other, 0, MPI_COMM_WORLD, requests(2))
        do round = 1, 3
            from = [(100 * round + i, i=1, 12)]
            to = 0
            call MPI_Startall(2, requests)
            call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
            call check(all(to(::2) == from(2::2)) .and. all(to(2::2) == 0), 'a persistent request')
            to = -1
            call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
            call check(all(to == -1), 'an inactive request writes nothing')
        end do
        call MPI_Request_free(requests(1))
        call MPI_Request_free(requests(2))

        call MPI_Irecv(to(::2), 2, triple, 0, 0, MPI_COMM_SELF, requests(1))
        call MPI_Send(from(::2), 2, triple, 0, 0, MPI_COMM_SELF)
        done = .false.
        do while (.not. done)
            call MPI_Request_get_status(requests(1), done, MPI_STATUS_IGNORE)
        end do
        call check(all(to(::2) == from(::2)), 'MPI_Request_get_status')
        to = -1
        call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
        call check(all(to == -1), 'data arrives once')
    end subroutine

    subroutine collectives
        integer, parameter :: constant(4) = [1, 2, 3, 4]
        integer, asynchronous :: grid(3, 4)
        type(MPI_Request) :: request
        grid = 0
        call MPI_Allgather(constant(rank + 1::2), 2, MPI_INTEGER, grid(1, :), 2, MPI_INTEGER, MPI_COMM_WORLD)
        call MPI_Iallreduce(grid(1, :), grid(2, 4:1:-1), 4, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, request)
        grid(3, :) = 7
        call MPI_Wait(request, MPI_STATUS_IGNORE)
        call MPI_Allreduce(MPI_IN_PLACE, grid(3, :), 3, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD)
        call check(all(transpose(grid) == reshape([1, 3, 2, 4, 8, 4, 6, 2, 14, 14, 14, 7], [4, 3])), 'collectives')
    end subroutine

    subroutine echo(from, expected, what)
        type(*), intent(in) :: from(..)
        integer, intent(in) :: expected(:)
        character(len=*), intent(in) :: what
        integer, asynchronous :: to(size(expected))
        type(MPI_Request) :: request
        call MPI_Sendrecv(from, size(to), MPI_INTEGER, 0, 0, to, size(to), MPI_INTEGER, 0, 0, MPI_COMM_SELF, &
            MPI_STATUS_IGNORE)
        call check(all(to == expected), what)
        to = 0
        call MPI_Isendrecv(from, size(to), MPI_INTEGER, 0, 0, to, size(to), MPI_INTEGER, 0, 0, MPI_COMM_SELF, request)
        call MPI_Wait(request, MPI_STATUS_IGNORE)
        call check(all(to == expected), what//', without blocking')
    end subroutine

    subroutine through_assumed_size(from)
        integer :: from(2, *), to(4)
        call MPI_Allgather(from, 4, MPI_INTEGER, to, 4, MPI_INTEGER, MPI_COMM_SELF)
        call check(all(to == [1, 2, 3, 4]), 'assumed size')
    end subroutine

    subroutine through_assumed_shape(from, expected)
        integer :: from(:), expected(:)
        call echo(from, expected, 'assumed shape')
    end subroutine

    function made() result(values)
        integer, allocatable :: values(:)
        values = [1, 2, 3]
    end function

    ! The compiler describes each of these in its own way.
    subroutine kinds_of_array
        type(point), target :: points(3)
        type(point) :: received(2)
        integer, pointer :: ys(:)
        integer, allocatable :: grown(:), moved(:), square(:, :)
        ! Without TARGET, gfortran 14 gives a non-blocking call no strides for the transpose.
        integer, allocatable, target :: turned(:, :)
        character(len=3) :: names(4)
        character(len=:), allocatable, save :: deferred(:)
        points = [(point(i, -i), i=1, 3)]
        ys => points%y
        call echo(points%y, [-1, -2, -3], 'a component')
        call echo(ys, [-1, -2, -3], 'a pointer to a component')
        call echo(ys(::2), [-1, -3], 'a section of such a pointer')
        call echo(points(::2), [1, -1, 3, -3], 'a section of a derived type')
        call echo(made(), [1, 2, 3], 'a result')
        grown = [1, 2, 3, 4]
        call echo(grown * 2, [2, 4, 6, 8], 'an expression')
        call echo(pack(grown, grown > 1), [2, 3, 4], 'the result of an intrinsic')
        call echo(cshift(grown, 1), [2, 3, 4, 1], 'the result of another')
        call echo(grown([4, 1]), [4, 1], 'a vector subscript')
        square = reshape(grown, [2, 2])
        call echo(square, [1, 2, 3, 4], 'an array that assignment allocated')
        turned = reshape(grown, [2, 2])
        call echo(transpose(turned), [1, 3, 2, 4], 'a transpose')
        square = matmul(square, square)
        call echo(square(1, :), [7, 15], 'a row')
        call through_assumed_size(grown)
        call through_assumed_shape(grown(::3), [1, 4])
        call move_alloc(grown, moved)
        call echo(moved, [1, 2, 3, 4], 'a moved array')
        moved = pack(moved, moved > 2)
        call echo(moved, [3, 4], 'an array that an intrinsic allocated')

        call MPI_Allgather(points(3:1:-2), 4, MPI_INTEGER, received, 4, MPI_INTEGER, MPI_COMM_SELF)
        call check(all(received%y == [-3, -1]), 'a copy of a derived type')
        names = '...'
        deferred = ['abc', 'def', 'ghi']
        call MPI_Sendrecv(deferred, 5, MPI_CHARACTER, 0, 0, names(::2), 6, MPI_CHARACTER, 0, 0, MPI_COMM_SELF, &
            MPI_STATUS_IGNORE)
        call check(all(names == ['abc', '...', 'de.', '...']), 'strings')
    end subroutine

    ! A temporary copy by the compiler would be gone before the message arrives.
    subroutine components
        type(point), target, asynchronous :: points(3)
        integer, pointer, asynchronous :: ys(:)
        type(MPI_Request) :: requests(2)
        points = point(0, 0)
        ys => points%y
        call MPI_Irecv(points%x, 3, MPI_INTEGER, 0, 0, MPI_COMM_SELF, requests(1))
        call MPI_Irecv(ys(::2), 2, MPI_INTEGER, 0, 0, MPI_COMM_SELF, requests(2))
        call MPI_Send([1, 2, 3], 3, MPI_INTEGER, 0, 0, MPI_COMM_SELF)
        call MPI_Send([4, 5], 2, MPI_INTEGER, 0, 0, MPI_COMM_SELF)
        call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
        call check(all(points%x == [1, 2, 3]) .and. all(ys == [4, 0, 5]), 'components in non-blocking calls')
    end subroutine

    subroutine window
        integer, asynchronous :: exposed(3), local(6)
        type(MPI_Win) :: win
        exposed = 10
        local = [1, 0, 2, 0, 3, 0]
        call MPI_Win_create(exposed, 12_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, MPI_COMM_WORLD, win)
        call MPI_Win_fence(0, win)
        call MPI_Accumulate(local(::2), 3, MPI_INTEGER, other, 0_MPI_ADDRESS_KIND, 3, MPI_INTEGER, MPI_SUM, win)
        call MPI_Win_fence(0, win)
        call MPI_Get(local(6:2:-2), 3, MPI_INTEGER, other, 0_MPI_ADDRESS_KIND, 3, MPI_INTEGER, win)
        call MPI_Win_fence(0, win)
        call check(all(local == [1, 13, 2, 12, 3, 11]), 'one-sided calls')
        call MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN)
        call MPI_Put(local(::2), 1, triple, other, 0_MPI_ADDRESS_KIND, 1, triple, win, i)
        call refused(i, MPI_ERR_BUFFER, 'MPI_Put: origin_addr is an array section whose gaps')
        call MPI_Win_free(win)
    end subroutine

    subroutine refused(code, expected, start)
        integer, intent(in) :: code, expected
        character(len=*), intent(in) :: start
        character(len=MPI_MAX_ERROR_STRING) :: message
        integer :: class, length
        call MPI_Error_class(code, class)
        call MPI_Error_string(code, message, length)
        call check(class == expected .and. index(message, start) == 1, start//', not: '//trim(message))
    end subroutine

    subroutine refusals
        integer, asynchronous :: values(6)
        type(MPI_Request) :: request
        integer :: code
        call MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN)
        call MPI_Irecv(values(::2), 4, MPI_INTEGER, 0, 0, MPI_COMM_SELF, request, code)
        call refused(code, MPI_ERR_BUFFER, 'MPI_Irecv: buf is an array section that is too small')
        call MPI_Buffer_attach(values(::2), 12, code)
        call refused(code, MPI_ERR_BUFFER, 'MPI_Buffer_attach: buffer is an array section with gaps')
        call MPI_Irecv(values(::2), 1, triple, 0, 0, MPI_COMM_SELF, request)
        call MPI_Request_free(request, code)
        call refused(code, MPI_ERR_REQUEST, 'MPI_Request_free: request is active')
        call MPI_Send([1, 2, 3], 1, triple, 0, 0, MPI_COMM_SELF)
        call MPI_Wait(request, MPI_STATUS_IGNORE)
        call check(all(values(::2) == [1, 2, 3]), 'the request survives')
    end subroutine
end program
