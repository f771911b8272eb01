! Arrays of strings: each child reports the arguments that it got. Needs 2 ranks.
program spawn
    use mpi_f08
    implicit none
    character(len=1000) :: self, commands(2)
    character(len=8) :: arguments(2, 3), seen(2), reports(2, 2)
    type(MPI_Comm) :: other
    integer :: rank, codes(2)

    call MPI_Init()
    call MPI_Comm_get_parent(other)
    if (other /= MPI_COMM_NULL) then
        call get_command_argument(1, seen(1))
        call get_command_argument(2, seen(2))
        call MPI_Allgather(seen, 16, MPI_CHARACTER, reports, 0, MPI_CHARACTER, other)
        call MPI_Comm_disconnect(other)
    else
        call MPI_Comm_rank(MPI_COMM_WORLD, rank)
        call get_command_argument(0, self)
        ! Only the root's lists have an end.
        arguments = 'endless'
        if (rank == 0) arguments = reshape([character(len=8) :: ' a b', 'c', 'd', '', '', ''], [2, 3])
        commands = self
        call MPI_Comm_spawn_multiple(2, commands, arguments, [1, 1], [MPI_INFO_NULL, MPI_INFO_NULL], 0, &
            MPI_COMM_WORLD, other, codes)
        call expect([character(len=8) :: 'a b', 'd', 'c', ''])
        call check(all(codes == MPI_SUCCESS), 'error codes')
        call MPI_Comm_spawn(self, arguments(1, :), 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, other, MPI_ERRCODES_IGNORE)
        call expect([character(len=8) :: 'a b', 'd'])
        call MPI_Comm_spawn(self, MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, other, MPI_ERRCODES_IGNORE)
        call expect([' ', ' '])
    end if
    call MPI_Finalize()
contains
    include 'check.inc'

    subroutine expect(expected)
        character(len=*), intent(in) :: expected(:)
        call MPI_Allgather(seen, 0, MPI_CHARACTER, reports, 16, MPI_CHARACTER, other)
        call check(all(reshape(reports, [size(expected)]) == expected), 'the arguments of the children')
        call MPI_Comm_disconnect(other)
    end subroutine
end program
