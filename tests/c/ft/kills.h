/* Kills at random moments. All ranks draw the same numbers. */

#ifndef KILLS_H
#define KILLS_H

#include <stdint.h>
#include <time.h>

#include "ft.h"

static uint64_t state;

static void seed(const char *text) { state = strtoull(text, NULL, 10) * 0x9e3779b97f4a7c15u; }

static int below(int limit) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (int)((state >> 33) % (uint64_t)limit);
}

/* In microseconds. */
static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000) + time.tv_nsec / 1000;
}

static void die_at(int64_t moment) {
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    struct itimerspec when = {.it_value = {moment / 1000000, moment % 1000000 * 1000}};
    timer_t timer;
    CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0 && timer_settime(timer, TIMER_ABSTIME, &when, NULL) == 0);
}

#endif
