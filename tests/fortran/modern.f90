! What only mpi_f08 has, and what it shares with C. Needs 2 ranks, and the name of a file to create.
program modern
    use, intrinsic :: iso_c_binding
    use mpi_f08
    implicit none
    integer, parameter :: aint = MPI_ADDRESS_KIND
    integer :: rank

    interface
        subroutine set_in_c(comm, key, value) bind(C, name='MPI_Comm_set_attr')
            import
            integer(c_intptr_t), value :: comm
            integer(c_int), value :: key
            type(c_ptr), value :: value
        end subroutine
        subroutine get_in_c(comm, key, value, found) bind(C, name='MPI_Comm_get_attr')
            import
            integer(c_intptr_t), value :: comm
            integer(c_int), value :: key
            type(c_ptr) :: value
            integer(c_int) :: found
        end subroutine
    end interface

    call MPI_Init()
    call MPI_Comm_rank(comm=MPI_COMM_WORLD, rank=rank)
    call check(all([MPI_SUM, MPI_MAX] /= MPI_MIN) .and. MPI_SUM == MPI_SUM, 'comparisons')
    call large_counts
    call memory
    call attributes
    call session
    call file
    call MPI_Finalize()
contains
    include 'check.inc'

    subroutine large_counts
        integer(MPI_COUNT_KIND) :: size
        integer :: values(2), small, array(MPI_STATUS_SIZE)
        type(MPI_Datatype) :: datatype
        type(MPI_Status) :: status
        type(MPI_Op) :: op
        procedure(MPI_User_function_c) :: add
        call MPI_Type_contiguous(2_MPI_COUNT_KIND**33, MPI_INTEGER, datatype)
        call MPI_Type_size(datatype, size)
        call MPI_Type_size(datatype, small)
        call check(size == 2_MPI_COUNT_KIND**35 .and. small == MPI_UNDEFINED, 'a large datatype')
        call MPI_Type_indexed(count=1, array_of_blocklengths=[2], array_of_displacements=[0], oldtype=MPI_INTEGER, &
            newtype=datatype)
        call MPI_Op_create_c(add, .true., op)
        call MPI_Allreduce([rank, 5], values, 2_MPI_COUNT_KIND, MPI_INTEGER, op, MPI_COMM_WORLD)
        call check(all(values == [1, 10]), 'a large-count operator')
        call MPI_Sendrecv_replace(values, 2, MPI_INTEGER, 1 - rank, 3, MPI_ANY_SOURCE, 3, MPI_COMM_WORLD, status)
        call MPI_Status_f082f(status, array)
        call MPI_Get_count(status, MPI_INTEGER, size)
        call check(status%MPI_SOURCE == 1 - rank .and. array(MPI_TAG) == 3 .and. size == 2, 'a status')
        call MPI_Sizeof([(0d0, 0d0)], small)
        call check(small == 16, 'MPI_Sizeof')
    end subroutine

    subroutine memory
        type(c_ptr) :: base, detached
        integer, pointer :: room(:)
        integer :: size
        call MPI_Alloc_mem(4000_aint, MPI_INFO_NULL, base)
        call c_f_pointer(base, room, [1000])
        call MPI_Buffer_attach(room, 4000)
        call MPI_Buffer_detach(detached, size)
        call check(c_associated(base, detached) .and. size == 4000, 'a detached buffer')
        call MPI_Free_mem(room)
        call MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0)
        call MPI_Bsend(1, 1, MPI_INTEGER, 0, 0, MPI_COMM_SELF)
        call MPI_Recv(size, 1, MPI_INTEGER, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE)
        call MPI_Buffer_detach(detached, size)
        call check(transfer(detached, 0_aint) == loc(MPI_BUFFER_AUTOMATIC), 'MPI_BUFFER_AUTOMATIC')
    end subroutine

    subroutine attributes
        integer(aint), pointer :: cell
        integer(aint) :: value
        integer, target :: key
        type(MPI_Comm) :: copy
        type(c_ptr) :: address
        integer :: flag
        logical :: found
        call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, key, 0_aint)
        call MPI_Comm_set_attr(MPI_COMM_SELF, key, -2_aint**40)
        call MPI_Comm_dup(MPI_COMM_SELF, copy)
        call set_in_c(int(MPI_COMM_SELF%MPI_VAL, c_intptr_t), key, c_loc(key))
        call get_in_c(int(copy%MPI_VAL, c_intptr_t), key, address, flag)
        call c_f_pointer(address, cell)
        call check(cell == -2_aint**40, 'C reads through a pointer what Fortran set')
        call MPI_Comm_get_attr(MPI_COMM_SELF, key, value, found)
        call check(value == loc(key), 'Fortran reads the address that C set')
        call MPI_Comm_dup(MPI_COMM_SELF, copy)
        call get_in_c(int(copy%MPI_VAL, c_intptr_t), key, address, flag)
        call check(c_associated(address, c_loc(key)), 'an address survives a copy in Fortran')
    end subroutine

    subroutine session
        type(MPI_Session) :: handle
        character(len=MPI_MAX_PSET_NAME_LEN) :: name
        integer :: length
        call MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, handle)
        length = len(name)
        call MPI_Session_get_nth_pset(handle, MPI_INFO_NULL, 0, length, name)
        call check(name(1:6) == 'mpi://' .and. length == len_trim(name), 'the name of a process set')
        call MPI_Session_finalize(handle)
    end subroutine

    ! The representation negates what it writes, and converts nothing that it reads.
    subroutine file
        procedure(MPI_Datarep_conversion_function) :: scale
        procedure(MPI_Datarep_extent_function) :: four_bytes
        character(len=1000) :: path
        type(MPI_File) :: handle
        integer :: values(4)
        call get_command_argument(1, path)
        call MPI_Register_datarep('negated', MPI_CONVERSION_FN_NULL, scale, four_bytes, -1_aint)
        call MPI_File_open(MPI_COMM_WORLD, path, MPI_MODE_CREATE + MPI_MODE_RDWR, MPI_INFO_NULL, handle)
        call MPI_File_set_errhandler(handle, MPI_ERRORS_ARE_FATAL)
        call MPI_File_set_view(handle, 8_MPI_OFFSET_KIND * rank, MPI_INTEGER, MPI_INTEGER, 'negated', MPI_INFO_NULL)
        values = [1, 0, 2, 0]
        call MPI_File_write_all(handle, values(::2), 2, MPI_INTEGER, MPI_STATUS_IGNORE)
        call MPI_File_read_at(handle, 0_MPI_OFFSET_KIND, values(2::2), 2, MPI_INTEGER, MPI_STATUS_IGNORE)
        call check(all(values == [1, -1, 2, -2]), 'a data representation')
        call MPI_File_close(handle)
        call check(handle == MPI_FILE_NULL, 'a closed file')
    end subroutine
end program

subroutine add(in, inout, count, datatype)
    use, intrinsic :: iso_c_binding
    use mpi_f08
    type(c_ptr), value :: in, inout
    integer(MPI_COUNT_KIND) :: count
    type(MPI_Datatype) :: datatype
    integer, pointer :: a(:), b(:)
    call c_f_pointer(in, a, [count])
    call c_f_pointer(inout, b, [count])
    if (datatype == MPI_INTEGER) b = a + b
end subroutine

subroutine scale(user, datatype, count, file, position, factor, e)
    use, intrinsic :: iso_c_binding
    use mpi_f08
    type(c_ptr), value :: user, file
    type(MPI_Datatype) :: datatype
    integer :: count, e
    integer(MPI_OFFSET_KIND) :: position
    integer(MPI_ADDRESS_KIND) :: factor
    integer, pointer :: from(:), to(:)
    call c_f_pointer(user, from, [1])
    call c_f_pointer(file, to, [count])
    call MPI_Sendrecv(from, 1, datatype, 0, 0, to, count, MPI_INTEGER, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE, e)
    to = to * int(factor)
end subroutine

subroutine four_bytes(datatype, extent, state, e)
    use mpi_f08
    type(MPI_Datatype) :: datatype
    integer(MPI_ADDRESS_KIND) :: extent, state
    integer :: e
    extent = 4
    e = MPI_SUCCESS
end subroutine
