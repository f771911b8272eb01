/* Calls the user's Fortran procedures on behalf of the C functions. */

#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "binding.h"

typedef void CopyProcedure(int *owner, int *key, void *state, void *value, void *copy, int *flag, int *ierror);
typedef void DeleteProcedure(int *owner, int *key, void *value, void *state, int *ierror);
typedef void FreeProcedure(int64_t *state, int *ierror);
typedef void RequestProcedure(int64_t *state, void *argument, int *ierror);
typedef void ExtentProcedure(int *datatype, int64_t *extent, int64_t *state, int *ierror);
typedef void ConversionProcedure(void *user, int *datatype, int64_t *count, void *file, int64_t *position,
                                 int64_t *state, int *ierror);

Callbacks *request_callbacks(Callbacks callbacks) {
    return memcpy(allocate(sizeof callbacks), &callbacks, sizeof callbacks);
}

static int by_content(const void *a, const void *b) { return memcmp(a, b, offsetof(Callbacks, narrow) + 1); }

/* These are never freed, because nothing says when a key's last attribute has gone. Equal ones are shared. */
Callbacks *interned_callbacks(Callbacks callbacks) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static void *known;
    Callbacks *new = request_callbacks(callbacks);
    pthread_mutex_lock(&lock);
    Callbacks **node = tsearch(new, &known, by_content), *found = node ? *node : new;
    pthread_mutex_unlock(&lock);
    if (found != new) free(new);
    return found;
}

int on_copy(Handle owner, int key, Callbacks *callbacks, void *value, void **copy, int *flag) {
    int64_t state = callbacks->state, in = attribute_read(key, value), out = 0;
    int object = callbacks->to_fortran(owner), code = MPI_SUCCESS;
    ((CopyProcedure *)callbacks->functions[0])(&object, &key, &state, &in, &out, flag, &code);
    if (code == MPI_SUCCESS && *flag) {
        /* An unchanged value that C set stays an address for C. */
        bool is_from_c = in == (intptr_t)value;
        bool is_unchanged = callbacks->narrow ? (int)out == (int)in : out == in;
        *copy = is_from_c && is_unchanged ? value : attribute_new(callbacks->narrow ? (int)out : out);
    }
    return code;
}

int on_delete(Handle owner, int key, void *value, Callbacks *callbacks) {
    int64_t state = callbacks->state, in = attribute_read(key, value);
    int object = callbacks->to_fortran(owner), code = MPI_SUCCESS;
    ((DeleteProcedure *)callbacks->functions[1])(&object, &key, &in, &state, &code);
    if (code == MPI_SUCCESS) attribute_free(value);
    return code;
}

int on_query(Callbacks *callbacks, void *status) {
    int code = MPI_SUCCESS;
    ((RequestProcedure *)callbacks->functions[0])(callbacks->place, status, &code);
    return code;
}

int on_free(Callbacks *callbacks) {
    int code = MPI_SUCCESS;
    ((FreeProcedure *)callbacks->functions[1])(callbacks->place, &code);
    free(callbacks);
    return code;
}

int on_cancel(Callbacks *callbacks, int complete) {
    int code = MPI_SUCCESS;
    ((RequestProcedure *)callbacks->functions[2])(callbacks->place, &(int){complete != 0}, &code);
    return code;
}

#define CONVERSION(name, index, Count)                                                                       \
    int name(void *user, Handle datatype, Count count, void *file, int64_t position, Callbacks *callbacks) { \
        int64_t state = callbacks->state, wide = count;                                                      \
        int code = MPI_SUCCESS;                                                                              \
        ConversionProcedure *convert = callbacks->functions[index];                                          \
        convert(user, &(int){datatype_c2f(datatype)}, &wide, file, &position, &state, &code);                \
        return code;                                                                                         \
    }
CONVERSION(on_read_conversion, 0, int)
CONVERSION(on_read_conversion_c, 0, int64_t)
CONVERSION(on_write_conversion, 1, int)
CONVERSION(on_write_conversion_c, 1, int64_t)

int on_dtype_file_extent(Handle datatype, int64_t *extent, Callbacks *callbacks) {
    int64_t state = callbacks->state;
    int code = MPI_SUCCESS;
    ((ExtentProcedure *)callbacks->functions[2])(&(int){datatype_c2f(datatype)}, extent, &state, &code);
    return code;
}
