/* Assertions for test programs. A failure prints its place and values and exits, which ends the job. */

#ifndef CHECK_H
#define CHECK_H

#include <mpi.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Divides the longest loops in a build that runs this many times slower, as scripts/full/tsan's does. */
#ifndef SLOWDOWN
#define SLOWDOWN 1
#endif

__attribute__((noreturn, format(printf, 3, 4))) static inline void fail_at(const char *file, int line,
                                                                           const char *format, ...) {
    int started, ended, rank = -1;
    MPI_Initialized(&started);
    MPI_Finalized(&ended);
    if (started && !ended) MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    char message[2048];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    fprintf(stderr, "%s:%d: rank %d: %s\n", file, line, rank, message);
    exit(1);
}

static inline void check_error_at(const char *file, int line, const char *call, int code, int wanted,
                                  const char *phrase) {
    char text[MPI_MAX_ERROR_STRING];
    int found, length;
    MPI_Error_class(code, &found);
    MPI_Error_string(code, text, &length);
    if (found != wanted || !strstr(text, phrase))
        fail_at(file, line, "%s gave class %d, \"%s\"; expected class %d, \"%s\"", call, found, text, wanted,
                phrase);
}

/* Fails with a message in the manner of printf. */
#define FAIL(...) fail_at(__FILE__, __LINE__, __VA_ARGS__)

#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s is false", #condition))

/* Compares integers. */
#define CHECK_EQ(found, wanted)                                                                             \
    do {                                                                                                    \
        long long found_ = (long long)(found), wanted_ = (long long)(wanted);                               \
        if (found_ != wanted_) FAIL("%s is %lld, not %lld (%s)", #found, found_, wanted_, #wanted);         \
    } while (0)

/* Compares strings. */
#define CHECK_STR(found, wanted)                                                                            \
    (strcmp(found, wanted) == 0 ? (void)0 : FAIL("%s is \"%s\", not \"%s\"", #found, found, wanted))

/* For calls under MPI_ERRORS_RETURN: success, an error class, and a class with a phrase in its message. */
#define CHECK_OK(call) check_error_at(__FILE__, __LINE__, #call, call, MPI_SUCCESS, "")
#define CHECK_CLASS(call, class) check_error_at(__FILE__, __LINE__, #call, call, class, "")
#define CHECK_ERROR(call, class, phrase) check_error_at(__FILE__, __LINE__, #call, call, class, phrase)

/* Makes errors on the predefined communicators return, and so on those made from them. */
static inline void return_errors(void) {
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
}

static inline int rank_in(MPI_Comm comm) {
    int rank;
    MPI_Comm_rank(comm, &rank);
    return rank;
}

static inline int size_of(MPI_Comm comm) {
    int size;
    MPI_Comm_size(comm, &size);
    return size;
}

#endif
