! Stands in for MPICH's mpif.h, which its package on PyPI lacks. The tests write constants.h.
      include 'constants.h'
      integer, parameter :: MPI_COMBINER_STRUCT_INTEGER = 11
      integer :: MPI_BOTTOM, MPI_IN_PLACE, MPI_STATUS_IGNORE(5), MPI_STATUSES_IGNORE(5, 1)
      integer :: MPI_ERRCODES_IGNORE(1), MPI_UNWEIGHTED(1)
      character :: MPI_ARGVS_NULL(1, 1), MPI_ARGV_NULL(1)
      common /mpipriv1/ MPI_BOTTOM, MPI_IN_PLACE, MPI_STATUS_IGNORE
      common /mpipriv2/ MPI_STATUSES_IGNORE, MPI_ERRCODES_IGNORE
      common /mpiprivc/ MPI_ARGVS_NULL, MPI_ARGV_NULL
      common /mpifcmb5/ MPI_UNWEIGHTED
