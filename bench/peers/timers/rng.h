/* Which timer is next, and its delay in microseconds, as in src/suites/timers/rng.rs. */
#pragma once

#include "../runner.h"

enum pattern { RANDOM, EQUAL, LATER, EARLIER };

static struct {
    enum pattern pattern;
    uint64_t state, least, range, drift;
} rng;

static void seed_rng(void) {
    rng.state = 1;
    rng.pattern = setting("BENCH_PATTERN");
    rng.least = setting("BENCH_LEAST");
    rng.range = setting("BENCH_RANGE");
}

static inline uint64_t below(uint64_t limit) {
    rng.state = rng.state * 6364136223846793005u + 1442695040888963407u;
    return (rng.state >> 32) * limit >> 32;
}

static inline uint64_t next_delay(void) {
    rng.drift += 100;
    switch (rng.pattern) {
    case RANDOM: return rng.least + below(rng.range);
    case EQUAL: return rng.least + rng.range / 2;
    case LATER: return rng.least + rng.drift;
    default: return 1000000000000 - rng.drift;
    }
}
