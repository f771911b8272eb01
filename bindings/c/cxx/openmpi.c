/* libmpi_cxx.so.40, for programs that link Open MPI's C++ classes and use its C interface.
 *
 * Open MPI 4.1's mpi.h defines most of those classes inline, so every C++ file that includes it imports these four
 * functions. A program that imports anything else of the classes, such as MPI::COMM_WORLD, fails to load. */
#include <stdio.h>

typedef void *Handle;

/* An object of any of the classes. */
typedef struct {
    const void *vtable;
    Handle handle;
} Object;

extern char ompi_mpi_comm_null[];
int MPI_Abort(Handle comm, int code);
int MPI_Type_free(Handle *datatype);
int MPI_Win_free(Handle *win);

/* MPI::Comm::Comm(). The class is abstract, and the constructor of the derived one sets the vtable. */
void construct_comm(Object *comm) __asm__("_ZN3MPI4CommC2Ev");
void construct_comm(Object *comm) { comm->handle = ompi_mpi_comm_null; }

/* MPI::Datatype::Free() */
void free_datatype(Object *datatype) __asm__("_ZN3MPI8Datatype4FreeEv");
void free_datatype(Object *datatype) { MPI_Type_free(&datatype->handle); }

/* MPI::Win::Free() */
void free_win(Object *win) __asm__("_ZN3MPI3Win4FreeEv");
void free_win(Object *win) { MPI_Win_free(&win->handle); }

/* The function of every operator that MPI::Op::Init makes. That call raises an error, which a program may ignore. */
void ompi_mpi_cxx_op_intercept(void) {
    fputs("rmpi: an operator of MPI::Op::Init was used, but rmpi lacks MPI's C++ classes. Use MPI_Op_create\n", stderr);
    MPI_Abort(ompi_mpi_comm_null, 1);
}
