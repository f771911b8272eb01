C     A fixed-form program that intercepts a call.
      PROGRAM PROFIL
      IMPLICIT NONE
      INCLUDE 'mpif.h'
      INTEGER RANK, E
      CALL MPI_INIT(E)
      CALL MPI_PCONTROL(1)
      CALL MPI_COMM_RANK(MPI_COMM_SELF, RANK, E)
      IF (RANK .NE. 100) STOP 1
      CALL MPI_FINALIZE(E)
      END

      SUBROUTINE MPI_COMM_RANK(COMM, RANK, E)
      INTEGER COMM, RANK, E
      CALL PMPI_COMM_RANK(COMM, RANK, E)
      RANK = RANK + 100
      END
