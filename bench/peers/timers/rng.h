/* Which timer is next, and its delay in microseconds, as in src/suites/timers/dice.rs. */
#pragma once

#include "../player.h"

enum pattern { RANDOM, EQUAL, LATER, EARLIER };

static struct {
    enum pattern pattern;
    uint64_t state, least, range, drift;
} dice;

static void seed_dice(void) {
    dice.state = 1;
    dice.pattern = setting("BENCH_PATTERN");
    dice.least = setting("BENCH_LEAST");
    dice.range = setting("BENCH_RANGE");
}

static inline uint64_t below(uint64_t limit) {
    dice.state = dice.state * 6364136223846793005u + 1442695040888963407u;
    return (dice.state >> 32) * limit >> 32;
}

static inline uint64_t next_delay(void) {
    dice.drift += 100;
    switch (dice.pattern) {
    case RANDOM: return dice.least + below(dice.range);
    case EQUAL: return dice.least + dice.range / 2;
    case LATER: return dice.least + dice.drift;
    default: return 1000000000000 - dice.drift;
    }
}
