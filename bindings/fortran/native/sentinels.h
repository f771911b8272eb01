/* The common blocks that hold MPI_IN_PLACE and its relatives. Only their addresses matter. */

/* One file defines the blocks. They are aligned as strictly as a compiler aligns its own copy. */
#ifdef DEFINE_SENTINELS
#define BLOCK _Alignas(64)
#else
#define BLOCK extern
#endif

#ifdef MPICH_ABI

BLOCK int mpipriv1_[2 + MPI_F_STATUS_SIZE], mpipriv2_[MPI_F_STATUS_SIZE + 1];
BLOCK int mpifcmb5_[1], mpifcmb9_[1], mpifcmba_[1];
BLOCK char mpiprivc_[2];

#define F_BOTTOM (mpipriv1_ + 0)
#define F_IN_PLACE (mpipriv1_ + 1)
#define F_STATUS_IGNORE (mpipriv1_ + 2)
#define F_STATUSES_IGNORE mpipriv2_
#define F_ERRCODES_IGNORE (mpipriv2_ + MPI_F_STATUS_SIZE)
#define F_UNWEIGHTED mpifcmb5_
#define F_WEIGHTS_EMPTY mpifcmb9_
#define F_BUFFER_AUTOMATIC mpifcmba_
#define F_ARGVS_NULL mpiprivc_
#define F_ARGV_NULL (mpiprivc_ + 1)

extern void *const MPI_UNWEIGHTED, *const MPI_WEIGHTS_EMPTY;

#else

BLOCK int rmpi_bottom_[1], rmpi_in_place_[1], rmpi_buffer_automatic_[1];
BLOCK int rmpi_status_ignore_[MPI_F_STATUS_SIZE], rmpi_statuses_ignore_[MPI_F_STATUS_SIZE];
BLOCK int rmpi_errcodes_ignore_[1], rmpi_unweighted_[1], rmpi_weights_empty_[1];
BLOCK char rmpi_argv_null_[1], rmpi_argvs_null_[1];

#define F_BOTTOM rmpi_bottom_
#define F_IN_PLACE rmpi_in_place_
#define F_STATUS_IGNORE rmpi_status_ignore_
#define F_STATUSES_IGNORE rmpi_statuses_ignore_
#define F_ERRCODES_IGNORE rmpi_errcodes_ignore_
#define F_UNWEIGHTED rmpi_unweighted_
#define F_WEIGHTS_EMPTY rmpi_weights_empty_
#define F_BUFFER_AUTOMATIC rmpi_buffer_automatic_
#define F_ARGVS_NULL rmpi_argvs_null_
#define F_ARGV_NULL rmpi_argv_null_

#endif
