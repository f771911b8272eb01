/* The procedures and variables that have no row in the C function table. */

#include <string.h>

#include "binding.h"

/* The compiler must assume that this changes its argument, which is all that it is for. */
void pmpi_f_sync_reg_(void *buffer) { (void)buffer; }
ALIAS(mpi_f_sync_reg_, pmpi_f_sync_reg_);

#if defined MPICH_ABI || defined OPENMPI_ABI

/* C code that is called from Fortran compares its statuses with these. */
extern void *MPI_F_STATUS_IGNORE, *MPI_F_STATUSES_IGNORE, *MPI_F08_STATUS_IGNORE, *MPI_F08_STATUSES_IGNORE;

#ifdef MPICH_ABI
/* Tools that wrap MPICH's Fortran procedures read the other sentinels here, once MPIR_F_NeedInit is 0. */
void *MPIR_F_MPI_BOTTOM, *MPIR_F_MPI_IN_PLACE, *MPIR_F_MPI_UNWEIGHTED, *MPIR_F_MPI_WEIGHTS_EMPTY;
void *MPIR_F_MPI_BUFFER_AUTOMATIC, *MPI_F_ERRCODES_IGNORE, *MPI_F_ARGV_NULL, *MPI_F_ARGVS_NULL;
int MPIR_F_NeedInit;
#endif

__attribute__((constructor)) static void publish_sentinels(void) {
#ifdef MPICH_ABI
    MPIR_F_MPI_BOTTOM = classic_sentinel(BOTTOM);
    MPIR_F_MPI_IN_PLACE = classic_sentinel(IN_PLACE);
    MPIR_F_MPI_UNWEIGHTED = classic_sentinel(UNWEIGHTED);
    MPIR_F_MPI_WEIGHTS_EMPTY = classic_sentinel(WEIGHTS_EMPTY);
    MPIR_F_MPI_BUFFER_AUTOMATIC = classic_sentinel(BUFFER_AUTOMATIC);
    MPI_F_ERRCODES_IGNORE = classic_sentinel(ERRCODES_IGNORE);
    MPI_F_ARGV_NULL = classic_sentinel(ARGV_NULL);
    MPI_F_ARGVS_NULL = classic_sentinel(ARGVS_NULL);
#endif
    MPI_F_STATUS_IGNORE = classic_sentinel(STATUS_IGNORE);
    MPI_F_STATUSES_IGNORE = classic_sentinel(STATUSES_IGNORE);
    MPI_F08_STATUS_IGNORE = modern_sentinel(STATUS_IGNORE);
    MPI_F08_STATUSES_IGNORE = modern_sentinel(STATUSES_IGNORE);
}

#endif

#if defined MPICH_ABI

/* Programs call this by name when their main function is not in Fortran. */
ALIAS(mpirinitf_, publish_sentinels);

void mpi_f_sync_reg_f08ts_(void *buffer, int *ierror) {
    if (ierror) *ierror = MPI_SUCCESS;
}
ALIAS(pmpir_f_sync_reg_f08ts_, mpi_f_sync_reg_f08ts_);

/* mpi_f08 has a second type for C's status, with the same layout. */
static void assign_status(void *to, const void *from) { memmove(to, from, STATUS_BYTES); }
ALIAS(__mpi_f08_types_MOD_mpi_status_c_assign_f08, assign_status);
ALIAS(__mpi_f08_types_MOD_mpi_status_f08_assign_c, assign_status);

static void convert_status(const void *from, void *to, int *ierror) {
    assign_status(to, from);
    if (ierror) *ierror = MPI_SUCCESS;
}
ALIAS(__mpi_f08_types_MOD_mpi_status_c2f08, convert_status);
ALIAS(__mpi_f08_types_MOD_mpi_status_f082c, convert_status);
ALIAS(__mpi_f08_types_MOD_pmpi_status_c2f08, convert_status);
ALIAS(__mpi_f08_types_MOD_pmpi_status_f082c, convert_status);

int MPIX_GPU_query_support(int type, int *is_supported);

void mpix_gpu_query_support_(int *type, int *is_supported, int *ierror) {
    int code = MPIX_GPU_query_support(*type, is_supported);
    if (ierror) *ierror = code;
}
ALIAS(mpix_gpu_query_support_f08_, mpix_gpu_query_support_);

#elif defined OPENMPI_ABI

ALIAS(mpi_f_sync_reg_f08_, pmpi_f_sync_reg_);
ALIAS(pmpi_f_sync_reg_f08_, pmpi_f_sync_reg_);

#else

ALIAS(mpi_f_sync_reg_f08ts_, pmpi_f_sync_reg_);
ALIAS(pmpi_f_sync_reg_f08ts_, pmpi_f_sync_reg_);

void pmpi_sizeof_f08ts_(const Descriptor *x, int *size, int *ierror) {
    *size = (int)x->element_size;
    if (ierror) *ierror = MPI_SUCCESS;
}
ALIAS(mpi_sizeof_f08ts_, pmpi_sizeof_f08ts_);

#endif
