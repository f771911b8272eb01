/* Handles as the C functions take them, and their conversion from and to Fortran's integers. */

#ifdef MPICH_ABI
typedef uint32_t Handle;
#else
typedef uintptr_t Handle;
#endif
typedef uintptr_t FileHandle;

/* Defines `comm_f2c` and `comm_c2f`, and their like. table.h has a line of this for each kind of handle. */
#ifdef OPENMPI_ABI
#define HANDLE_KIND(kind, Name, Type)                                             \
    Type PMPI_##Name##_f2c(int);                                                  \
    int PMPI_##Name##_c2f(Type);                                                  \
    static inline Type kind##_f2c(int value) { return PMPI_##Name##_f2c(value); } \
    static inline int kind##_c2f(Type value) { return PMPI_##Name##_c2f(value); }
#else
#define HANDLE_KIND(kind, Name, Type)                                    \
    static inline Type kind##_f2c(int value) { return (uint32_t)value; } \
    static inline int kind##_c2f(Type value) { return (int)value; }
#endif

typedef Handle FromFortran(int value);
typedef int ToFortran(Handle value);
