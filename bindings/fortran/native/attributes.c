/* Attribute values. C sees one that Fortran set as the address of an integer, and Fortran sees one that C set
 * as the address itself, so the cells that hold Fortran's values are listed here. */

#include <pthread.h>
#include <search.h>
#include <stdlib.h>

#include "binding.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *cells;

static int by_address(const void *a, const void *b) {
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

void *attribute_new(int64_t value) {
    int64_t *cell = allocate(sizeof *cell);
    *cell = value;
    pthread_mutex_lock(&lock);
    if (!tsearch(cell, &cells, by_address)) abort();
    pthread_mutex_unlock(&lock);
    return cell;
}

void attribute_free(void *value) {
    pthread_mutex_lock(&lock);
    if (tdelete(value, &cells, by_address)) free(value);
    pthread_mutex_unlock(&lock);
}

/* Whether C gets the attribute as the address of an int. */
static bool is_predefined_int(int key) {
    switch (key) {
    case MPI_TAG_UB: case MPI_HOST: case MPI_IO: case MPI_WTIME_IS_GLOBAL: case MPI_APPNUM:
    case MPI_UNIVERSE_SIZE: case MPI_LASTUSEDCODE: case MPI_WIN_DISP_UNIT: case MPI_WIN_CREATE_FLAVOR:
    case MPI_WIN_MODEL:
        return true;
    }
    return false;
}

int64_t attribute_read(int key, void *value) {
    if (is_predefined_int(key)) return *(int *)value;
    pthread_mutex_lock(&lock);
    int64_t number = key == MPI_WIN_SIZE || tfind(value, &cells, by_address) ? *(int64_t *)value : (intptr_t)value;
    pthread_mutex_unlock(&lock);
    return number;
}

int keyval(int key) {
#ifdef MPICH_ABI
    /* In MPICH's Fortran, each predefined key is one more than in C. */
    int before = (int)((unsigned)key - 1);
    if (is_predefined_int(before) || before == MPI_WIN_BASE || before == MPI_WIN_SIZE) return before;
#endif
    return key;
}
