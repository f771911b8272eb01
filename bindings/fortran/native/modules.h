/* What src/module_symbols.rs needs to define the contents of another MPI's modules, as gfortran lays them out. */

#include <string.h>

#include "binding.h"

/* What a polymorphic variable knows about its dynamic type. */
typedef struct {
    int hash;
    size_t size;
    const void *parent, *default_value;
    void (*copy)(const void *from, void *to);
    void *finalize, *deallocate;
} Vtab;

#define DERIVED_TYPE(module, name, number, bytes)                                                 \
    _Alignas(8) char __##module##_MOD___def_init_##name[bytes];                                   \
    void __##module##_MOD___copy_##name(const void *from, void *to) { memmove(to, from, bytes); } \
    Vtab __##module##_MOD___vtab_##name = {.hash = number,                                        \
                                           .size = bytes,                                         \
                                           .default_value = __##module##_MOD___def_init_##name,   \
                                           .copy = __##module##_MOD___copy_##name}

#define SIZEOF(name, bytes)                                            \
    static void sizeof_##name(const void *x, int *size, int *ierror) { \
        *size = bytes;                                                 \
        if (ierror) *ierror = MPI_SUCCESS;                             \
    }

static int are_equal(const int *a, const int *b) { return *a == *b; }
static int are_unequal(const int *a, const int *b) { return *a != *b; }
