/* C functions that stand for Fortran's operators and error handlers, where a handle in C is not Fortran's integer.
 *
 * These callbacks get no state, so each Fortran procedure needs a C function of its own. They come from a fixed set. */

#include <pthread.h>

#include "binding.h"

#ifdef OPENMPI_ABI

typedef struct {
    void *procedure;
    /* For an error handler, the conversion of its object. Null for an operator. */
    ToFortran *to_fortran;
} Target;

typedef void Trampoline(void *first, void *second, void *third, void *fourth);
typedef void ErrorHandler(int *object, int *code);

enum { TRAMPOLINES = 512 };

/* An entry never changes once it is set. */
static Target targets[TRAMPOLINES];

__attribute__((noinline)) static void forward(void *first, void *second, void *third, void *fourth, int index) {
    Target target = targets[index];
    if (target.to_fortran) ((ErrorHandler *)target.procedure)(&(int){target.to_fortran(*(Handle *)first)}, second);
    else ((Trampoline *)target.procedure)(first, second, third, &(int){datatype_c2f(*(Handle *)fourth)});
}

/* Applies X to the octal numbers 0000 to 0777. */
#define TIMES_8(X, n) X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7)
#define TIMES_64(X, n)                                                  \
    TIMES_8(X, n##0) TIMES_8(X, n##1) TIMES_8(X, n##2) TIMES_8(X, n##3) \
    TIMES_8(X, n##4) TIMES_8(X, n##5) TIMES_8(X, n##6) TIMES_8(X, n##7)
#define TIMES_512(X)                                                \
    TIMES_64(X, 00) TIMES_64(X, 01) TIMES_64(X, 02) TIMES_64(X, 03) \
    TIMES_64(X, 04) TIMES_64(X, 05) TIMES_64(X, 06) TIMES_64(X, 07)

#define DEFINE(n) static void trampoline_##n(void *a, void *b, void *c, void *d) { forward(a, b, c, d, n); }
#define LIST(n) trampoline_##n,
TIMES_512(DEFINE)
static Trampoline *const trampolines[TRAMPOLINES] = {TIMES_512(LIST)};

void *trampoline(Call *call, const char *name, void *procedure, ToFortran *to_fortran) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static int used;
    if (!procedure) return NULL;
    pthread_mutex_lock(&lock);
    int index = 0;
    while (index < used && (targets[index].procedure != procedure || targets[index].to_fortran != to_fortran)) index++;
    if (index == used && used < TRAMPOLINES) targets[used++] = (Target){procedure, to_fortran};
    pthread_mutex_unlock(&lock);
    if (index < TRAMPOLINES) return trampolines[index];
    refuse(call, MPI_ERR_OTHER, name,
           "is one procedure too many. In Open MPI's ABI, 512 different ones may be operators or error handlers");
    return NULL;
}

#endif
