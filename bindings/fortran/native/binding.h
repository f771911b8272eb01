/* What the generated procedures use to translate their arguments. */

#include <link.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A callback reads a handle or an attribute as the INTEGER at its address. */
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && sizeof(void *) == 8,
               "the Fortran interface needs a 64-bit little-endian machine");

#include "handles.h"
#include "table.h"
#include "sentinels.h"

#define ALIAS(name, original) extern __typeof__(original) name __attribute__((alias(#original)))

/* ---- One call (call.c) ---- */

/* The handles of a call that need no allocation. More would cost stack. */
enum { FEW_HANDLES = 64 };

/* What the translation of a call's arguments holds until the call ends. */
typedef struct {
    const char *name;
    /* The code of an argument that has no translation. The C function is then not called. */
    int error;
    struct Block *blocks;
    struct Copy *copies;
    int datatype_count, handle_count;
    Handle datatypes[2], handles[FEW_HANDLES];
} Call;

/* Memory that is never null: without any, the job ends. */
void *allocate(size_t bytes);
void *reallocate(void *memory, size_t bytes);
/* Memory that lasts until the call ends. */
void *scratch(Call *call, size_t bytes);
/* Fails the call with an error of this class. The message starts with the function's name and `argument`. */
void refuse(Call *call, int class, const char *argument, const char *cause);
void call_release(Call *call);

static inline void call_begin(Call *call, const char *name) {
    call->name = name;
    call->error = call->datatype_count = call->handle_count = 0;
    call->blocks = NULL;
    call->copies = NULL;
}

static inline void call_end(Call *call) {
    if (call->blocks || call->copies || call->datatype_count) call_release(call);
}

/* ---- Handles, integers and sentinels (arguments.c) ---- */

static inline void *buffer(void *address) {
    const void *place = canonical(address);
    if (is_sentinel(place, IN_PLACE)) return MPI_IN_PLACE;
    if (is_sentinel(place, BOTTOM)) return MPI_BOTTOM;
    return is_sentinel(place, BUFFER_AUTOMATIC) ? MPI_BUFFER_AUTOMATIC : address;
}

static inline void *status(int *address) {
    const void *place = canonical(address);
    return is_sentinel(place, STATUS_IGNORE) || is_sentinel(place, STATUSES_IGNORE) ? MPI_STATUS_IGNORE : address;
}

void *weights(int *address);
void *errcodes(int *address);

/* Room for `count` handles, which lasts until the call ends. */
Handle *handle_room(Call *call, int64_t count);

static inline Handle *handles(Call *call, const int *array, int64_t count, FromFortran *convert) {
    Handle *values = handle_room(call, count);
    for (int64_t i = 0; i < count; i++) values[i] = convert(array[i]);
    return values;
}

static inline void store_handles(int *array, const Handle *values, int64_t count, ToFortran *convert) {
    for (int64_t i = 0; i < count; i++) array[i] = convert(values[i]);
}

int64_t *widen(Call *call, const int *array, int count);
void count_from_one(int *indices, int count);

/* The lengths of the arrays that depend on a communicator. */
int peers(const int *comm);
int neighbors(const int *comm, bool outgoing);
bool is_root(const int *comm, int root);

/* ---- Symbols of loaded objects (symbols.c) ---- */

/* Finds the address of each named variable, or null. It may be that of a library that the object depends on. */
void find_symbols(const struct dl_phdr_info *object, const char *const *names, const char **found, int count);

/* ---- Strings (strings.c) ---- */

/* The string without the blanks around it. */
char *text(Call *call, const char *string, size_t length, bool keeps_indent);
/* `count` strings that lie `step` elements apart, and a null pointer after them. */
char **texts(Call *call, const char *array, size_t length, int count, int step);
/* The same up to the first blank one, or MPI_ARGV_NULL. */
char **words(Call *call, const char *array, size_t length, int step);
/* The words in each of `count` rows, or MPI_ARGVS_NULL. */
char ***word_lists(Call *call, const char *array, size_t length, int count);
/* Room for an output. `store_text` pads it with blanks, if the C function wrote one. */
char *text_room(Call *call, size_t capacity);
void store_text(char *string, size_t length, const char *room, size_t capacity);
/* Cuts a count of characters to a string's length. */
void fit(int *count, size_t length);

/* ---- Attributes (attributes.c) ---- */

/* The C form of a value that Fortran sets: the address of an integer. */
void *attribute_new(int64_t value);
void attribute_free(void *value);
int64_t attribute_read(int key, void *value);
/* The C number of a key. */
int keyval(int key);

/* ---- Callbacks (callbacks.c, predefined.c, trampolines.c) ---- */

/* The state that the `on_` functions get: the user's procedures, in the order of their arguments. */
typedef struct {
    void *functions[3];
    /* The user's extra state, and for a request its address. */
    int64_t state, *place;
    /* For a key, the conversion of the object that has the attribute. */
    ToFortran *to_fortran;
    /* Whether attributes are default integers. */
    bool narrow;
} Callbacks;

Callbacks *interned_callbacks(Callbacks callbacks);
Callbacks *request_callbacks(Callbacks callbacks);
/* Whether the procedure is other than MPI_CONVERSION_FN_NULL. */
bool converts(void *function);
/* A C function that calls an operator or, with the conversion of its object, an error handler. For Open MPI's ABI. */
void *trampoline(Call *call, const char *name, void *procedure, ToFortran *to_fortran);

int on_copy(Handle owner, int key, Callbacks *callbacks, void *value, void **copy, int *flag);
int on_delete(Handle owner, int key, void *value, Callbacks *callbacks);
int on_query(Callbacks *callbacks, void *status);
int on_free(Callbacks *callbacks);
int on_cancel(Callbacks *callbacks, int complete);
int on_read_conversion(void *user, Handle datatype, int count, void *file, int64_t position, Callbacks *);
int on_write_conversion(void *user, Handle datatype, int count, void *file, int64_t position, Callbacks *);
int on_read_conversion_c(void *user, Handle datatype, int64_t count, void *file, int64_t position, Callbacks *);
int on_write_conversion_c(void *user, Handle datatype, int64_t count, void *file, int64_t position, Callbacks *);
int on_dtype_file_extent(Handle datatype, int64_t *extent, Callbacks *callbacks);

/* ---- The heap (heap.c) ---- */

bool is_mapped(uintptr_t low, uintptr_t high);
/* For an address in a block from malloc: the block's size, if the word before the address says that a block for
 * `bytes` starts there. Otherwise 0. */
size_t stated_capacity(const char *base, size_t bytes);
/* The same for any address, where that word may be the program's data. It is 0 in case of doubt. */
size_t proven_capacity(const char *base, size_t bytes);

/* ---- Array sections (descriptors.c, sections.c, copies.c) ---- */

enum { MAX_RANK = 15 };

/* An assumed-rank argument, as gfortran has passed it since version 8. */
typedef struct {
    char *base;
    size_t offset, element_size;
    int version;
    signed char rank, type;
    short attribute;
    /* The bytes in one unit of stride. It may be unset: see descriptors.c. */
    ptrdiff_t span;
    struct {
        ptrdiff_t stride, lower, upper;
    } dimensions[];
} Descriptor;

/* The same in a bind(C) procedure: gfortran's CFI_cdesc_t, whose header another C compiler does not find. */
typedef struct {
    char *base;
    size_t element_size;
    int version;
    signed char rank, attribute;
    short type;
    struct {
        ptrdiff_t lower, extent, stride;
    } dimensions[];
} CDescriptor;

/* An array as runs of adjacent bytes, repeated along `rank` dimensions. Without gaps its rank is 0. */
typedef struct {
    char *base;
    int rank;
    /* If the descriptor does not tell where the elements are: the cause, for an error message. The rank is then 0. */
    const char *flaw;
    int64_t run, bytes, extents[MAX_RANK], strides[MAX_RANK];
} Layout;

void lay_out(const Descriptor *array, Layout *layout);
void lay_out_c(const CDescriptor *array, Layout *layout);

/* Whether a contiguous copy may stand in for a section, and whether MPI writes to it. COPY_COMM is for
 * deferred_comm. */
typedef enum { NO_COPY, COPY_IN, COPY_BOTH, COPY_COMM } Copying;

/* The address to pass for a buffer: its own if it is contiguous, and otherwise that of a copy. */
void *section(Call *call, const Layout *layout, const char *name, Copying copying);
/* The same, but it replaces the count and datatype in place of copying where it can. */
void *described_section(Call *call, const Layout *layout, const char *name, Copying copying, int64_t *count,
                        Handle *datatype);

void *copy_new(Call *call, const Layout *layout, Copying copying);
/* Room for a communicator that C writes when a request completes. It reaches `variable` as a copy would. */
Handle *deferred_comm(Call *call, int *variable);
/* Writes back and frees the copies of a call that has ended. */
void copies_end(Call *call);
/* Passes a call's copies to its request. */
void copies_keep(Call *call, int request, bool persistent);
/* Refreshes the copies of persistent requests that are about to start. */
void copies_start(const int *requests, int count);
/* Writes back the copies of those that are complete. `now` holds the handles after the call, if it changes them. */
void copies_complete(const int *requests, const Handle *now, int count);
/* Frees the copies of a request that is about to be freed. */
void copies_forget(Call *call, int request);

extern struct RequestCopies *_Atomic kept;

static inline bool copies_kept(void) { return atomic_load_explicit(&kept, memory_order_relaxed); }
