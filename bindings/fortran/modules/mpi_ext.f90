! The extensions for programs that use `mpi` or `mpif.h`.
module mpi_ext
    implicit none

    include 'mpif-ext.h'
    include 'mpi_ext.inc'
end module
