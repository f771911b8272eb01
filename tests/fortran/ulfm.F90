! Every procedure of fault tolerance, around the death of rank 1 and then of rank 3. Needs 4 ranks.
program ulfm
#if defined CLASSIC && !defined PEER
    use mpi_ext
#elif !defined INCLUDED && !defined PEER
    use mpi_f08_ext
#endif
#include "binding.h"
#if defined PEER
    ! The stand-ins for the peers' mpif.h have no extensions.
    integer, parameter :: MPIX_ERR_PROC_FAILED = PEER, MPIX_ERR_REVOKED = PEER + 2
#elif defined INCLUDED
    include 'mpif-ext.h'
#endif
    HANDLE(MPI_Comm) :: rest
    HANDLE(MPI_Comm), asynchronous :: last
    HANDLE(MPI_Group) :: group
    HANDLE(MPI_Request) :: request
    integer, asynchronous :: flag
    integer :: rank, number, e
    logical :: revoked

#ifndef PEER
    call check(MPI_ERR_REVOKED == MPIX_ERR_REVOKED, 'the names without the X')
#endif
    call MPI_Init(e)
    call MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN, e)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, e)
    if (rank == 1) call kill(getpid(), 9)
    call MPI_Recv(number, 1, MPI_INTEGER, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, e)
    call check(class_of(e) == MPIX_ERR_PROC_FAILED, 'a receive from the dead')
    call MPIX_Comm_get_failed(MPI_COMM_WORLD, group, e)
    call MPI_Group_size(group, number, e)
    call check(number == 1, 'MPIX_Comm_get_failed')

    flag = not(2**rank)
    call MPIX_Comm_agree(MPI_COMM_WORLD, flag, e)
    call check(class_of(e) == MPIX_ERR_PROC_FAILED .and. flag == not(13), 'MPIX_Comm_agree')
    call MPIX_Comm_ack_failed(MPI_COMM_WORLD, 0, number, e)
    call check(number == 0, 'MPIX_Comm_ack_failed of none')
    call MPIX_Comm_failure_ack(MPI_COMM_WORLD, e)
    call MPIX_Comm_failure_get_acked(MPI_COMM_WORLD, group, e)
    call MPI_Group_size(group, number, e)
    call check(number == 1, 'MPIX_Comm_failure_get_acked')
    call MPIX_Comm_is_revoked(MPI_COMM_WORLD, revoked, e)
    call check(.not. revoked, 'MPIX_Comm_is_revoked before')
    flag = 6 + rank / 2
    call MPIX_Comm_iagree(MPI_COMM_WORLD, flag, request, e)
    call MPI_Wait(request, MPI_STATUS_IGNORE, e)
    call check(e == MPI_SUCCESS .and. flag == 6, 'MPIX_Comm_iagree')

    if (rank == 0) call MPIX_Comm_revoke(MPI_COMM_WORLD, e)
    call MPI_Recv(number, 1, MPI_INTEGER, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, e)
    call check(class_of(e) == MPIX_ERR_REVOKED, 'a receive on a revoked communicator')
    call MPIX_Comm_is_revoked(MPI_COMM_WORLD, revoked, e)
    call check(revoked, 'MPIX_Comm_is_revoked after')
    call MPIX_Comm_shrink(MPI_COMM_WORLD, rest, e)
    call MPI_Comm_size(rest, number, e)
    call check(number == 3, 'MPIX_Comm_shrink')

    if (rank == 3) call kill(getpid(), 9)
    call MPIX_Comm_ishrink(rest, last, request, e)
    call MPI_Wait(request, MPI_STATUS_IGNORE, e)
    call MPI_Allreduce(rank, number, 1, MPI_INTEGER, MPI_SUM, last, e)
    call check(e == MPI_SUCCESS .and. number == 2, 'MPIX_Comm_ishrink')
    call MPI_Finalize(e)
    print '(a)', 'survived'
contains
    integer function class_of(code)
        integer :: code, e
        call MPI_Error_class(code, class_of, e)
    end function

    include 'check.inc'
end program
