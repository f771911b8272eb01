! Allocatables that were assigned from an intrinsic function, whose descriptors gfortran leaves partly unset.
! Needs 1 rank.

! These are macros because passing an array to another procedure would give it a new descriptor.
#define BLOCKING(array, type) \
    call MPI_Sendrecv(array, size(array), type, 0, 0, got, size(array), type, 0, 0, self, MPI_STATUS_IGNORE); \
    call arrived(transfer([array], got), __LINE__)
#define NON_BLOCKING(array, type) \
    call MPI_Isend(array, size(array), type, 0, 0, self, request); \
    call MPI_Recv(got, size(array), type, 0, 0, self, MPI_STATUS_IGNORE); \
    call MPI_Wait(request, MPI_STATUS_IGNORE); \
    call arrived(transfer([array], got), __LINE__)
#define BOTH(array, type) NON_BLOCKING(array, type); BLOCKING(array, type)

program allocatables
    use iso_c_binding
    use mpi_f08
    implicit none
    type point
        integer :: x, y
    end type
    type holder
        integer, allocatable :: array(:)
    end type
    type(MPI_Comm), parameter :: self = MPI_COMM_SELF
    integer(8), parameter :: leftovers(*) = [0_8, 1_8, -4_8, 16_8, 64_8, 1000003_8, 2_8**40, 2_8**62, -2_8**46]
    integer, allocatable :: saved(:, :), values(:), got(:)
    integer :: i, round
    type(MPI_Request) :: request
    type(MPI_Datatype) :: pair

    call MPI_Init()
    call MPI_Type_contiguous(2, MPI_INTEGER, pair)
    call MPI_Type_commit(pair)
    values = [(i, i=1, 60000)]
    allocate (got(size(values)), source=0)
    do round = 1, size(leftovers)
        call fill_stack(leftovers(round))
        call whole_arrays(values(:600))
        call fill_stack(leftovers(round))
        call other_calls(values(:600))
        call fill_stack(leftovers(round))
        call own_mapping
        call every_page_offset
#ifndef EMULATED
        ! qemu-user does not tell where the heap begins.
        call among_equals
#endif
    end do
    call after_guard_page
    call parts
    call true_strides
    call polymorphic
    call MPI_Finalize()
contains
    include 'check.inc'

    ! Decides what the unset fields of the next procedure's descriptors hold.
    subroutine fill_stack(value)
        integer(8), intent(in) :: value
        integer(8), volatile :: stack(4096)
        stack = value
    end subroutine

    subroutine arrived(expected, line)
        integer, intent(in) :: expected(:), line
        character(len=80) :: what
        write (what, '(a, i0, a, i0)') 'line ', line, ', round ', round
        call check(all(got(:size(expected)) == expected), trim(what))
        got = 0
    end subroutine

    subroutine refused(code, remedy)
        integer, intent(in) :: code
        character(len=*), intent(in) :: remedy
        character(len=MPI_MAX_ERROR_STRING) :: message
        integer :: class, length
        call MPI_Error_class(code, class)
        call MPI_Error_string(code, message, length)
        call check(class == MPI_ERR_BUFFER .and. index(message, remedy) > 0, remedy//', not: '//trim(message))
    end subroutine

    subroutine whole_arrays(flat)
        integer, intent(in) :: flat(:)
        integer, allocatable, asynchronous :: reshaped(:, :), packed(:), product(:, :), stacked(:, :), shifted(:, :)
        integer, allocatable, asynchronous :: moved(:), sums(:)
        type(point), allocatable, asynchronous :: points(:)
        reshaped = reshape(flat, [20, 30])
        BOTH(reshaped, MPI_INTEGER)
        BOTH(reshaped(:, :), MPI_INTEGER)
        packed = pack(flat, flat > 7)
        BOTH(packed, MPI_INTEGER)
        product = matmul(reshaped, transpose(reshaped))
        BOTH(product, MPI_INTEGER)
        stacked = spread(flat, 1, 3)
        BOTH(stacked, MPI_INTEGER)
        shifted = cshift(reshaped, 1)
        BOTH(shifted, MPI_INTEGER)
        sums = sum(stacked, 1)
        BOTH(sums, MPI_INTEGER)
        call move_alloc(packed, moved)
        BOTH(moved, MPI_INTEGER)
        points = pack(transfer(flat, [point(0, 0)]), .true.)
        BOTH(points, pair)
    end subroutine

    subroutine other_calls(flat)
        integer, intent(in) :: flat(:)
        integer, allocatable, asynchronous :: from(:, :), to(:, :), exposed(:, :)
        type(MPI_Win) :: win
        from = reshape(flat, [20, 30])
        to = spread(-flat(:20), 2, 30)
        call MPI_Irecv(to, 600, MPI_INTEGER, 0, 0, self, request)
        call MPI_Send(from, 600, MPI_INTEGER, 0, 0, self)
        call MPI_Wait(request, MPI_STATUS_IGNORE)
        call check(all(to == from), 'a receive')
        to(:, :) = 0
        call MPI_Iallreduce(from, to, 600, MPI_INTEGER, MPI_SUM, self, request)
        call MPI_Wait(request, MPI_STATUS_IGNORE)
        call check(all(to == from), 'a non-blocking collective')
        to(:, :) = 0
        call MPI_Allgather(from, 600, MPI_INTEGER, to, 600, MPI_INTEGER, self)
        call check(all(to == from), 'a collective')
        exposed = cshift(from, 1)
        call MPI_Win_create(exposed, 2400_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, self, win)
        call MPI_Win_fence(0, win)
        call MPI_Put(from, 600, MPI_INTEGER, 0, 0_MPI_ADDRESS_KIND, 600, MPI_INTEGER, win)
        call MPI_Win_fence(0, win)
        call MPI_Win_free(win)
        call check(all(exposed == from), 'a window')
    end subroutine

    ! malloc maps a block of this size apart from its heap, at least the first time.
    subroutine own_mapping
        integer, allocatable, asynchronous :: large(:, :)
        large = reshape(values, [200, 300])
        BOTH(large, MPI_INTEGER)
    end subroutine

    subroutine send_and_keep(kept)
        integer, allocatable, intent(out) :: kept(:)
        integer, allocatable, asynchronous :: shifted(:)
        shifted = cshift(values(:400), 1)
        BOTH(shifted, MPI_INTEGER)
        call move_alloc(shifted, kept)
    end subroutine

    ! malloc starts a block at any multiple of 16 bytes. At the start of a page, its header is in the page before.
    subroutine every_page_offset
        type(holder), allocatable :: blocks(:)
        logical :: seen(0:255)
        integer :: next
        allocate (blocks(20000))
        seen = .false.
        do next = 1, size(blocks)
            call fill_stack(leftovers(round))
            call send_and_keep(blocks(next)%array)
            seen(mod(loc(blocks(next)%array), 4096_8) / 16) = .true.
            if (all(seen)) exit
        end do
        call check(all(seen), 'an array began at each offset in a page')
    end subroutine

    ! A row of blocks of one size has equal headers, like the elements of an array that is filled with one value.
    subroutine among_equals
        type(holder) :: blocks(1000)
        integer :: next
        do next = 1, size(blocks)
            allocate (blocks(next)%array(400))
        end do
        do next = 500, 900, 100
            deallocate (blocks(next)%array)
            call fill_stack(leftovers(round))
            call send_and_keep(blocks(next)%array)
        end do
    end subroutine

    ! A section that starts a page has no header to read, if the page before is closed.
    subroutine after_guard_page
        interface
            integer(c_int) function mprotect(address, length, protection) bind(C)
                import
                type(c_ptr), value :: address
                integer(c_size_t), value :: length
                integer(c_int), value :: protection
            end function
        end interface
        ! 64 KiB, a multiple of the page size on x86 and Arm.
        integer, parameter :: page = 16384
        integer(c_size_t), parameter :: page_bytes = 4 * page
        integer(c_int), parameter :: no_access = 0, read_and_write = 3
        integer, allocatable, target, asynchronous :: pages(:)
        integer :: guard, first
        allocate (pages, source=values)
        guard = 1 + int(modulo(-loc(pages), page_bytes)) / 4
        first = guard + page
        call check(mprotect(c_loc(pages(guard)), page_bytes, no_access) == 0, 'closing a page')
        BOTH(pages(first:first + 99:3), MPI_INTEGER)
        call check(mprotect(c_loc(pages(guard)), page_bytes, read_and_write) == 0, 'opening a page')
    end subroutine

    subroutine parts
        integer, allocatable, target, asynchronous :: remedy(:, :)
        integer :: code
        saved = reshape(values, [20, 30])
        BOTH(saved, MPI_INTEGER)
        BLOCKING(saved(1, :), MPI_INTEGER)
        BLOCKING(saved(:, 2), MPI_INTEGER)
        BLOCKING(saved(19:2:-3, ::2), MPI_INTEGER)
        remedy = reshape(values, [20, 30])
        BOTH(remedy(1, :), MPI_INTEGER)

        ! gfortran 12 passes this row's stride, and 14 does not.
        call MPI_Comm_set_errhandler(self, MPI_ERRORS_RETURN)
        call MPI_Isend(saved(1, :), 30, MPI_INTEGER, 0, 0, self, request, code)
        if (code == MPI_SUCCESS) then
            call MPI_Recv(got, 30, MPI_INTEGER, 0, 0, self, MPI_STATUS_IGNORE)
            call MPI_Wait(request, MPI_STATUS_IGNORE)
            call arrived(saved(1, :), __LINE__)
        else
            call refused(code, 'with TARGET')
        end if
        call MPI_Comm_set_errhandler(self, MPI_ERRORS_ARE_FATAL)
    end subroutine

    ! The compiler does not copy what a dummy pointer points to, so the descriptor's span counts.
    subroutine through_pointer(ys)
        integer, pointer, intent(in) :: ys(:)
        BOTH(ys, MPI_INTEGER)
        BOTH(ys(::2), MPI_INTEGER)
    end subroutine

    ! Sections that resemble an allocatable with an unset span.
    subroutine true_strides
        type(point), allocatable, target :: points(:)
        integer(8), allocatable, asynchronous :: words(:)
        integer, allocatable, asynchronous :: small(:, :), wide(:, :)
        integer, pointer :: part(:)
        allocate (points(300), source=transfer(values(:600), [point(0, 0)]))
        part => points%x
        call through_pointer(part)
        part => points(:2)%x
        call through_pointer(part)
        part => points%y
        call through_pointer(part)
        allocate (small(2, 3), source=reshape(values, [2, 3]))
        BOTH(small(1, :), MPI_INTEGER)
        allocate (wide(200000, 3), source=0)
        wide(1, :) = [1, 2, 3]
        BOTH(wide(1, :), MPI_INTEGER)
        ! 33 is also what malloc writes before a block for three of these.
        allocate (words(400), source=33_8)
        words(23:43:10) = [1, 2, 3]
        BOTH(words(23:43:10), MPI_INTEGER8)
        words(:) = [(i - 1, i=1, 400)]
        BOTH(words(35:55:10), MPI_INTEGER8)
    end subroutine

    subroutine polymorphic
        class(*), allocatable, asynchronous :: narrow(:), wide(:), scalar
        integer :: code
        allocate (narrow, source=values(:6))
        allocate (wide, source=transfer(values(:12), [(0d0, 0d0)]))
        allocate (scalar, source=7)
        call MPI_Allgather(narrow, 6, MPI_INTEGER, got, 6, MPI_INTEGER, self)
        call arrived(values(:6), __LINE__)
        call MPI_Allgather(narrow(::2), 3, MPI_INTEGER, got, 3, MPI_INTEGER, self)
        call arrived([1, 3, 5], __LINE__)
        call MPI_Allgather(wide, 12, MPI_INTEGER, got, 12, MPI_INTEGER, self)
        call arrived(values(:12), __LINE__)
        call MPI_Comm_set_errhandler(self, MPI_ERRORS_RETURN)
        call MPI_Isend(scalar, 1, MPI_INTEGER, 0, 0, self, request, code)
        call refused(code, 'SELECT TYPE')
        call MPI_Isend(narrow, 6, MPI_INTEGER, 0, 0, self, request, code)
        call refused(code, 'SELECT TYPE')
    end subroutine
end program
