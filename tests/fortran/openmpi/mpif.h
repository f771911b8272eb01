! Stands in for Open MPI's mpif.h, which its package on PyPI lacks. The tests write constants.h.
      include 'constants.h'
      integer, parameter :: MPI_COMBINER_STRUCT_INTEGER = 10
      integer :: MPI_BOTTOM, MPI_IN_PLACE, MPI_STATUS_IGNORE(6), MPI_STATUSES_IGNORE(6, 1)
      integer :: MPI_ERRCODES_IGNORE(1), MPI_UNWEIGHTED(1)
      character :: MPI_ARGV_NULL(1)
      common /mpi_fortran_bottom/ MPI_BOTTOM /mpi_fortran_in_place/ MPI_IN_PLACE
      common /mpi_fortran_status_ignore/ MPI_STATUS_IGNORE /mpi_fortran_statuses_ignore/ MPI_STATUSES_IGNORE
      common /mpi_fortran_errcodes_ignore/ MPI_ERRCODES_IGNORE /mpi_fortran_argv_null/ MPI_ARGV_NULL
      common /mpi_fortran_unweighted/ MPI_UNWEIGHTED
