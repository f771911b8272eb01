! Calls mpi_f08 by the symbols that MPICH's module uses or, with -DOPENMPI, Open MPI's. Needs 2 ranks.
! scripts/full/fortran has the modules themselves.
program foreign_f08
    use, intrinsic :: iso_c_binding, only: c_int
    implicit none
    include 'mpif.h'
#ifdef OPENMPI
#define ALLREDUCE mpi_allreduce_f08
#define PROFILED_BARRIER pmpi_barrier_f08
#define BUFFER dimension(*)
#define EQUAL '__mpi_types_MOD_ompi_comm_op_eq'
#else
#define ALLREDUCE mpi_allreduce_f08ts
#define PROFILED_BARRIER pmpir_barrier_f08
#define BUFFER dimension(..)
#define EQUAL '__mpi_f08_types_MOD_mpi_comm_eq'
#endif
    interface
        subroutine ALLREDUCE(from, to, count, datatype, op, comm, e)
            type(*), BUFFER :: from, to
            integer :: count, datatype, op, comm
            integer, optional :: e
        end subroutine
        subroutine PROFILED_BARRIER(comm, e)
            integer :: comm
            integer, optional :: e
        end subroutine
        integer(c_int) function equal(a, b) bind(C, name=EQUAL)
            import
            integer(c_int) :: a, b
        end function
    end interface
    integer :: values(4), sums(4), e

    call mpi_init_f08(e)
    values = [1, 2, 3, 4]
    sums = 0
    call ALLREDUCE(values(2::2), sums(::2), 2, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD)
    call check(all(sums == [4, 0, 8, 0]), 'array sections')
    call PROFILED_BARRIER(MPI_COMM_WORLD)
    call check(equal(MPI_COMM_SELF, MPI_COMM_SELF) == 1 .and. equal(MPI_COMM_SELF, MPI_COMM_NULL) == 0, 'comparisons')
    call mpi_finalize_f08(e)
contains
    include 'check.inc'
end program
