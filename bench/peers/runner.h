/* A runner's side of the protocol with its suite, as in src/harness/runner.rs. */
#pragma once

#include "require.h"

#include <inttypes.h>
#include <stdbool.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { MICROSECOND = 1000, MILLISECOND = 1000 * MICROSECOND };

static inline void check(bool holds, const char *message) {
    if (holds) return;
    fprintf(stderr, "%s\n", message);
    exit(EXIT_FAILURE);
}

static inline uint64_t setting(const char *name) {
    const char *value = getenv(name);
    check(value != NULL, name);
    return strtoull(value, NULL, 10);
}

static inline int64_t nanos_on(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static inline int64_t now(void) { return nanos_on(CLOCK_MONOTONIC); }

static inline int64_t thread_cpu_time(void) { return nanos_on(CLOCK_THREAD_CPUTIME_ID); }

static inline void ready(void) { fputs("ready=true\n", stderr); }

/* Waits for the suite's next request. False if that is to finish. */
static inline bool await_turn(void) {
    char request[16];
    return fgets(request, sizeof request, stdin) && strcmp(request, "turn\n") == 0;
}

static inline void report(uint64_t operations, int64_t nanos) {
    fprintf(stderr, "report=%" PRIu64 ",%" PRId64 "\n", operations, nanos);
}

static inline void pass(void) {
    fputs("passed=true\n", stderr);
    exit(EXIT_SUCCESS);
}
