/* The predefined callbacks, such as MPI_COMM_DUP_FN. */

#include "binding.h"

/* MPICH's and Open MPI's mpi_f08 have them as module procedures. rmpi's own uses the external names. */
#if defined MPICH_ABI || defined OPENMPI_ABI
#define MODERN(name) __mpi_f08_callbacks_MOD_mpi_##name
#define CLASSIC(name, function) ALIAS(mpi_##name##_, function); ALIAS(pmpi_##name##_, function)
#define EXPORT(name, function) CLASSIC(name, function); ALIAS(MODERN(name), function)
#else
#define CLASSIC(name, function) ALIAS(mpi_##name##_, function)
#define EXPORT(name, function) CLASSIC(name, function)
#endif

static void copy_nothing(int *owner, int *key, void *state, void *value, void *copy, int *flag, int *ierror) {
    *flag = false, *ierror = MPI_SUCCESS;
}
CLASSIC(null_copy_fn, copy_nothing);
EXPORT(comm_null_copy_fn, copy_nothing);
EXPORT(type_null_copy_fn, copy_nothing);
EXPORT(win_null_copy_fn, copy_nothing);

static void copy_integer(int *owner, int *key, void *state, int *value, int *copy, int *flag, int *ierror) {
    *copy = *value, *flag = true, *ierror = MPI_SUCCESS;
}
CLASSIC(dup_fn, copy_integer);

static void copy_value(int *owner, int *key, void *state, int64_t *value, int64_t *copy, int *flag, int *ierror) {
    *copy = *value, *flag = true, *ierror = MPI_SUCCESS;
}
EXPORT(comm_dup_fn, copy_value);
EXPORT(type_dup_fn, copy_value);
EXPORT(win_dup_fn, copy_value);

static void delete_nothing(int *owner, int *key, void *value, void *state, int *ierror) { *ierror = MPI_SUCCESS; }
CLASSIC(null_delete_fn, delete_nothing);
EXPORT(comm_null_delete_fn, delete_nothing);
EXPORT(type_null_delete_fn, delete_nothing);
EXPORT(win_null_delete_fn, delete_nothing);

/* Only the addresses of these matter. They are no aliases, because an executable may give each name an address. */
#ifdef MODERN
#define NULL_CONVERSIONS(X)                                                             \
    X(mpi_conversion_fn_null_) X(mpi_conversion_fn_null_c_) X(pmpi_conversion_fn_null_) \
    X(MODERN(conversion_fn_null)) X(MODERN(conversion_fn_null_c))
#else
#define NULL_CONVERSIONS(X) X(mpi_conversion_fn_null_) X(mpi_conversion_fn_null_c_)
#endif

#define DEFINE(name) void name(void) {}
NULL_CONVERSIONS(DEFINE)

#define AND_IS_NOT(name) && function != name
bool converts(void *function) { return true NULL_CONVERSIONS(AND_IS_NOT); }
