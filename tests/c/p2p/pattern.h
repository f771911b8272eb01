/* Message contents that show where each byte came from. */

#ifndef PATTERN_H
#define PATTERN_H

#include <time.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD
#define KIB 1024L
#define MIB (1024 * KIB)
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

static inline unsigned char byte_at(size_t at, unsigned salt) {
    return (unsigned char)(at * 7 + (at >> 8) * 13 + (at >> 16) + salt * 29);
}

static inline void fill(unsigned char *bytes, size_t count, unsigned salt) {
    for (size_t at = 0; at < count; at++) bytes[at] = byte_at(at, salt);
}

static inline unsigned char *filled(size_t count, unsigned salt) {
    unsigned char *bytes = malloc(count + 1);
    fill(bytes, count, salt);
    return bytes;
}

#define CHECK_FILLED(bytes, count, salt)                                                                    \
    for (size_t at_ = 0; at_ < (size_t)(count); at_++)                                                      \
        if ((bytes)[at_] != byte_at(at_, salt)) FAIL("byte %zu of %zu is wrong", at_, (size_t)(count))

#define CHECK_STATUS(status, source, tag, bytes)                                                            \
    do {                                                                                                    \
        MPI_Count count_;                                                                                   \
        MPI_Get_count_c(&(status), MPI_BYTE, &count_);                                                      \
        CHECK_EQ((status).MPI_SOURCE, source);                                                              \
        CHECK_EQ((status).MPI_TAG, tag);                                                                    \
        CHECK_EQ(count_, bytes);                                                                            \
    } while (0)

static inline void pause_ms(long ms) {
    struct timespec time = {ms / 1000, ms % 1000 * 1000000};
    while (nanosleep(&time, &time)) {}
}

/* One size for each way that a message can travel. */
#define SIZES {0, 1, 24, 2048, 2049, 8192, 8193, 100000, 256 * KIB + 1, 3 * MIB + 5}

#endif
