module mpi
    use, intrinsic :: iso_c_binding, only: c_ptr
    use rmpi_base
    implicit none
    private :: c_ptr

    include 'mpi.inc'
end module
