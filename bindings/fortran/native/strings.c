/* Fortran's strings, which are padded with blanks and have no terminator. */

#include <string.h>

#include "binding.h"

static size_t trimmed(const char *string, size_t length) {
    while (length > 0 && string[length - 1] == ' ') length--;
    return length;
}

char *text(Call *call, const char *string, size_t length, bool keeps_indent) {
    /* A string that only the root needs may be unallocated elsewhere. Its length then means nothing. */
    if (!string) return NULL;
    length = trimmed(string, length);
    while (!keeps_indent && length > 0 && *string == ' ') string++, length--;
    char *copy = memcpy(scratch(call, length + 1), string, length);
    copy[length] = 0;
    return copy;
}

char **texts(Call *call, const char *array, size_t length, int count, int step) {
    if (count < 0) return NULL;
    char **list = scratch(call, ((size_t)count + 1) * sizeof *list);
    for (int i = 0; i < count; i++) list[i] = text(call, array + length * step * i, length, false);
    list[count] = NULL;
    return list;
}

char **words(Call *call, const char *array, size_t length, int step) {
    if (is_sentinel(canonical(array), ARGV_NULL)) return MPI_ARGV_NULL;
    int count = 0;
    while (trimmed(array + length * step * count, length) > 0) count++;
    return texts(call, array, length, count, step);
}

char ***word_lists(Call *call, const char *array, size_t length, int count) {
    if (is_sentinel(canonical(array), ARGVS_NULL) || count < 0) return MPI_ARGVS_NULL;
    char ***lists = scratch(call, count * sizeof *lists);
    for (int i = 0; i < count; i++) lists[i] = words(call, array + length * i, length, count);
    return lists;
}

char *text_room(Call *call, size_t capacity) { return memset(scratch(call, capacity), ' ', capacity); }

void store_text(char *string, size_t length, const char *room, size_t capacity) {
    size_t written = strnlen(room, capacity);
    if (written == capacity) return;
    memset(string, ' ', length);
    memcpy(string, room, written < length ? written : length);
}

void fit(int *count, size_t length) {
    if (*count > 0 && (size_t)*count > length) *count = (int)length;
}
