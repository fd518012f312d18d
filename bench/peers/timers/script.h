/* What every contender does with its timers, as in src/suites/timers/script.rs. */
#pragma once

#include "audit.h"
#include "rng.h"

enum { TURN = 8 * MILLISECOND, BATCH = 1000, IDLE_WAIT_MICROS = 4000, CAUGHT_UP = 100 };

static enum { CHURN, RESET, FIRE, LATENESS, MEMORY } work;
static size_t live, quiet_steps;
static uint64_t operations;
static int64_t due;

static void fill(void) {
    for (size_t slot = 0; slot < live; slot++) add_first(slot, next_delay());
}

static void touch_batch(void) {
    check(fired_count == 0, "a timer fired long before its time");
    for (int done = 0; done < BATCH; done++) {
        size_t slot = below(live);
        uint64_t delay = next_delay();
        if (work == RESET) {
            reset_timer(timer_in(slot), delay);
        } else {
            cancel_timer(timer_in(slot));
            add(slot, delay);
        }
    }
    operations += BATCH;
}

static void replace_fired(void) {
    for (size_t place = 0; place < fired_count; place++) add(fired[place], next_delay());
    operations += fired_count;
    quiet_steps = fired_count < CAUGHT_UP ? quiet_steps + 1 : 0;
    fired_count = 0;
}

static void time_touching(void) {
    int64_t start = now(), cpu_start = thread_cpu_time();
    for (operations = 0; now() - start < TURN;) turn_with(touch_batch);
    report(operations, thread_cpu_time() - cpu_start);
}

static void time_firing(void) {
    int64_t start = now(), cpu = 0;
    for (operations = 0;; usleep(IDLE_WAIT_MICROS)) {
        int64_t cpu_start = thread_cpu_time();
        for (quiet_steps = 0; quiet_steps < 2;) turn_with(replace_fired);
        cpu += thread_cpu_time() - cpu_start;
        if (now() - start >= TURN && operations > 0) break;
    }
    report(operations, cpu);
}

static void add_one(void) {
    uint64_t delay = (1 + below(5)) * 1000;
    due = now() + delay * MICROSECOND;
    add_first(0, delay);
}

/* A library with a coarse clock may be early, which is as far off as being late. */
static void time_lateness(void) {
    turn_with(add_one);
    while (fired_count == 0) turn_waiting();
    report(1, llabs(now() - due));
    fired_count = 0;
}

int main(void) {
    work = setting("BENCH_WORK");
    live = setting("BENCH_LIVE");
    seed_rng();
    allocate_slots(live + AUDITED, setting("BENCH_WORDS"));
    open_loop();
    ready();

    await_turn();
    turn_with(fill);
    report(0, 0);
    while (await_turn()) {
        if (work == LATENESS)
            time_lateness();
        else if (work == FIRE)
            time_firing();
        else
            time_touching();
    }
    run_audit(live);
    pass();
}
