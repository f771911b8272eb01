! The extensions for programs that use `mpi_f08`.
module mpi_f08_ext
    use rmpi_base, only: MPI_Comm, MPI_Group, MPI_Request
    implicit none
    private :: MPI_Comm, MPI_Group, MPI_Request

    include 'mpif-ext.h'
    include 'mpi_f08_ext.inc'
end module
