/* What the kernel says of this process's memory. */

#ifndef STATUS_H
#define STATUS_H

#include "check.h"

/* The amount on the line of /proc/self/status that has this label. */
static inline long kib_in_status(const char *label) {
    FILE *status = fopen("/proc/self/status", "r");
    char line[256];
    long kib = -1;
    while (fgets(line, sizeof line, status))
        if (!strncmp(line, label, strlen(label))) kib = atol(strchr(line, ':') + 1);
    fclose(status);
    CHECK(kib >= 0);
    return kib;
}

#endif
