program sum_ranks
    use mpi_f08
    implicit none
    integer :: rank, ranks, total

    call MPI_Init()
    call MPI_Comm_rank(MPI_COMM_WORLD, rank)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks)
    call MPI_Reduce(rank, total, 1, MPI_INTEGER, MPI_SUM, 0, MPI_COMM_WORLD)
    if (rank == 0) print '(i0, a, i0)', ranks, ' ranks sum to ', total
    call MPI_Finalize()
end program
