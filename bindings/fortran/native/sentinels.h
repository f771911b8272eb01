/* MPI_IN_PLACE and its relatives: variables that mean something by their address. */

typedef enum {
    BOTTOM, IN_PLACE, BUFFER_AUTOMATIC, STATUS_IGNORE, STATUSES_IGNORE, ERRCODES_IGNORE, UNWEIGHTED, WEIGHTS_EMPTY,
    ARGV_NULL, ARGVS_NULL
} Sentinel;

enum { STATUS_BYTES = MPI_F_STATUS_SIZE * sizeof(int) };

/* The tables of each ABI:
 *
 * - BLOCKS has the symbol and the size of each common block or module variable that holds sentinels. An executable
 *   may copy one when it loads, so the size is part of the ABI.
 * - SENTINELS has the block and the offset of each sentinel. Where mpi_f08 has one of its own, that comes later. */

#if defined MPICH_ABI

#define BLOCKS(X)                                           \
    X(mpipriv1_, 8 + STATUS_BYTES)                          \
    X(mpipriv2_, STATUS_BYTES + 4)                          \
    X(mpiprivc_, 2)                                         \
    X(mpifcmb5_, 4)                                         \
    X(mpifcmb9_, 4)                                         \
    X(mpifcmba_, 4)                                         \
    X(MPIR_F08_MPI_BOTTOM, 4)                               \
    X(MPIR_F08_MPI_IN_PLACE, 4)                             \
    X(MPIR_F08_MPI_STATUS_IGNORE_OBJ, STATUS_BYTES)         \
    X(MPIR_F08_MPI_STATUSES_IGNORE_OBJ, STATUS_BYTES)       \
    X(__mpi_f08_link_constants_MOD_mpi_buffer_automatic, 4) \
    X(__mpi_f08_link_constants_MOD_mpi_errcodes_ignore, 4)  \
    X(__mpi_f08_link_constants_MOD_mpi_unweighted, 4)       \
    X(__mpi_f08_link_constants_MOD_mpi_weights_empty, 4)    \
    X(__mpi_f08_link_constants_MOD_mpi_argv_null, 1)        \
    X(__mpi_f08_link_constants_MOD_mpi_argvs_null, 1)

#define SENTINELS(X)                                                          \
    X(BOTTOM, mpipriv1_, 0)                                                   \
    X(IN_PLACE, mpipriv1_, 4)                                                 \
    X(STATUS_IGNORE, mpipriv1_, 8)                                            \
    X(STATUSES_IGNORE, mpipriv2_, 0)                                          \
    X(ERRCODES_IGNORE, mpipriv2_, STATUS_BYTES)                               \
    X(ARGVS_NULL, mpiprivc_, 0)                                               \
    X(ARGV_NULL, mpiprivc_, 1)                                                \
    X(UNWEIGHTED, mpifcmb5_, 0)                                               \
    X(WEIGHTS_EMPTY, mpifcmb9_, 0)                                            \
    X(BUFFER_AUTOMATIC, mpifcmba_, 0)                                         \
    X(BOTTOM, MPIR_F08_MPI_BOTTOM, 0)                                         \
    X(IN_PLACE, MPIR_F08_MPI_IN_PLACE, 0)                                     \
    X(STATUS_IGNORE, MPIR_F08_MPI_STATUS_IGNORE_OBJ, 0)                       \
    X(STATUSES_IGNORE, MPIR_F08_MPI_STATUSES_IGNORE_OBJ, 0)                   \
    X(BUFFER_AUTOMATIC, __mpi_f08_link_constants_MOD_mpi_buffer_automatic, 0) \
    X(ERRCODES_IGNORE, __mpi_f08_link_constants_MOD_mpi_errcodes_ignore, 0)   \
    X(UNWEIGHTED, __mpi_f08_link_constants_MOD_mpi_unweighted, 0)             \
    X(WEIGHTS_EMPTY, __mpi_f08_link_constants_MOD_mpi_weights_empty, 0)       \
    X(ARGV_NULL, __mpi_f08_link_constants_MOD_mpi_argv_null, 0)               \
    X(ARGVS_NULL, __mpi_f08_link_constants_MOD_mpi_argvs_null, 0)

/* In C, these two are variables of the library. */
extern void *const MPI_UNWEIGHTED, *const MPI_WEIGHTS_EMPTY;

#elif defined OPENMPI_ABI

#define BLOCKS(X)                                 \
    X(mpi_fortran_bottom_, 4)                     \
    X(mpi_fortran_in_place_, 4)                   \
    X(mpi_fortran_status_ignore_, STATUS_BYTES)   \
    X(mpi_fortran_statuses_ignore_, STATUS_BYTES) \
    X(mpi_fortran_errcodes_ignore_, 4)            \
    X(mpi_fortran_unweighted_, 4)                 \
    X(mpi_fortran_weights_empty_, 4)              \
    X(mpi_fortran_argv_null_, 1)                  \
    X(mpi_fortran_argvs_null_, 1)

#define SENTINELS(X)                                    \
    X(BOTTOM, mpi_fortran_bottom_, 0)                   \
    X(IN_PLACE, mpi_fortran_in_place_, 0)               \
    X(STATUS_IGNORE, mpi_fortran_status_ignore_, 0)     \
    X(STATUSES_IGNORE, mpi_fortran_statuses_ignore_, 0) \
    X(ERRCODES_IGNORE, mpi_fortran_errcodes_ignore_, 0) \
    X(UNWEIGHTED, mpi_fortran_unweighted_, 0)           \
    X(WEIGHTS_EMPTY, mpi_fortran_weights_empty_, 0)     \
    X(ARGV_NULL, mpi_fortran_argv_null_, 0)             \
    X(ARGVS_NULL, mpi_fortran_argvs_null_, 0)

#else

#define BLOCKS(X)                          \
    X(rmpi_bottom_, 4)                     \
    X(rmpi_in_place_, 4)                   \
    X(rmpi_buffer_automatic_, 4)           \
    X(rmpi_status_ignore_, STATUS_BYTES)   \
    X(rmpi_statuses_ignore_, STATUS_BYTES) \
    X(rmpi_errcodes_ignore_, 4)            \
    X(rmpi_unweighted_, 4)                 \
    X(rmpi_weights_empty_, 4)              \
    X(rmpi_argv_null_, 1)                  \
    X(rmpi_argvs_null_, 1)

#define SENTINELS(X)                               \
    X(BOTTOM, rmpi_bottom_, 0)                     \
    X(IN_PLACE, rmpi_in_place_, 0)                 \
    X(BUFFER_AUTOMATIC, rmpi_buffer_automatic_, 0) \
    X(STATUS_IGNORE, rmpi_status_ignore_, 0)       \
    X(STATUSES_IGNORE, rmpi_statuses_ignore_, 0)   \
    X(ERRCODES_IGNORE, rmpi_errcodes_ignore_, 0)   \
    X(UNWEIGHTED, rmpi_unweighted_, 0)             \
    X(WEIGHTS_EMPTY, rmpi_weights_empty_, 0)       \
    X(ARGV_NULL, rmpi_argv_null_, 0)               \
    X(ARGVS_NULL, rmpi_argvs_null_, 0)

#endif

#define DECLARE_BLOCK(block, bytes) extern char block[bytes];
BLOCKS(DECLARE_BLOCK)

/* Whether an address that `canonical` returned is this sentinel's. */
static inline bool is_sentinel(const void *address, Sentinel sentinel) {
#define OR_IS(name, block, offset) || (sentinel == name && address == block + offset)
    return false SENTINELS(OR_IS);
}

/* The sentinel's address in mpif.h and the mpi module, or null if the ABI lacks it. */
static inline void *classic_sentinel(Sentinel sentinel) {
#define RETURN_IF_NAMED(name, block, offset) if (sentinel == name) return block + offset;
    SENTINELS(RETURN_IF_NAMED)
    return NULL;
}

/* The same in mpi_f08. */
static inline void *modern_sentinel(Sentinel sentinel) {
    void *address = NULL;
#define TAKE_IF_NAMED(name, block, offset) if (sentinel == name) address = block + offset;
    SENTINELS(TAKE_IF_NAMED)
    return address;
}

/* ---- Other copies of the blocks (sentinels.c) ---- */

/* The process as it was when this library was loaded. */
extern __attribute__((visibility("hidden"))) struct LoadedAtFirst {
    /* The end of the loader's list. */
    const struct link_map *last;
    /* A range of addresses that covers every place where a copy may have been. */
    uintptr_t start, length;
} loaded_at_first;

const void *find_canonical(const void *address);

/* For an address in any copy of a block, the same place in the copy that this library sees. Others stay as they are. */
static inline const void *canonical(const void *address) {
    bool has_loaded_more = __atomic_load_n(&loaded_at_first.last->l_next, __ATOMIC_RELAXED);
    bool is_in_range = (uintptr_t)address - loaded_at_first.start < loaded_at_first.length;
    return has_loaded_more || is_in_range ? find_canonical(address) : address;
}
