/* Damages data in shared memory. Needs _GNU_SOURCE. */

#ifndef DAMAGE_H
#define DAMAGE_H

#include "../check.h"

/* Flips a bit in the first copy of `pattern` in each region. Returns how many it has found. */
static int damage(const char *pattern, size_t length) {
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[512];
    int found = 0;
    while (fgets(line, sizeof line, maps)) {
        void *start, *end;
        if (!strstr(line, "memfd:rmpi") || sscanf(line, "%p-%p", &start, &end) != 2) continue;
        char *at = memmem(start, (size_t)((char *)end - (char *)start), pattern, length);
        if (at) at[length / 2] ^= 4, found++;
    }
    fclose(maps);
    return found;
}

#endif
