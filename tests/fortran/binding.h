! Declares MPI in the way that -DINCLUDED, -DCLASSIC or neither selects. It stands for IMPLICIT NONE too.
! STANDARD is the version of MPI whose procedures may be used, times 10.
#ifndef STANDARD
#define STANDARD 50
#endif
#if defined INCLUDED
    implicit none
    include 'mpif.h'
#elif defined CLASSIC
    use mpi
    implicit none
#else
    use mpi_f08
    implicit none
#endif
#if defined INCLUDED || defined CLASSIC
#define HANDLE(name) integer
#else
#define HANDLE(name) type(name)
#endif
