! Waits for a message that nobody sends.
program deadlock
    use mpi_f08
    implicit none
    integer :: value
    call MPI_Init()
    call MPI_Recv(value, 1, MPI_INTEGER, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
    call MPI_Finalize()
end program
