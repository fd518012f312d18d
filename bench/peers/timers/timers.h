/* Numbered timers: what each library provides, and what the script keeps for it.
 *
 * The library's file first defines the type `watcher`, and CLOCK_STEP, the nanoseconds by which
 * its clock may lag. All watchers lie in one array, so setting a timer allocates nothing. */
#pragma once

#include "../runner.h"

/* Delays are in microseconds, from the loop's cached time. */
static void open_loop(void);
static void init_timer(watcher *timer, size_t slot);
static void add_timer(watcher *timer, uint64_t delay);
static void cancel_timer(watcher *timer);
static void reset_timer(watcher *timer, uint64_t delay);
/* One turn that does not wait, and `work` with that turn's cached time. */
static void turn_with(void (*work)(void));
/* One turn that sleeps until there is something to do. */
static void turn_waiting(void);

static char *slots;
/* A callback's first word of data is the watcher's own. The others follow the watcher. */
static size_t extra_words;
static size_t *fired, fired_count;

static inline watcher *timer_in(size_t slot) {
    return (watcher *)(slots + slot * (sizeof(watcher) + extra_words * sizeof(size_t)));
}

static inline size_t *extra_of(size_t slot) { return (size_t *)(timer_in(slot) + 1); }

static void allocate_slots(size_t count, size_t words) {
    extra_words = words > 1 ? words - 1 : 0;
    slots = calloc(count, sizeof(watcher) + extra_words * sizeof(size_t));
    require(slots != NULL, "calloc");
    fired = allocate(count * sizeof *fired);
}

static inline void add(size_t slot, uint64_t delay) {
    for (size_t word = 0; word < extra_words; word++) extra_of(slot)[word] = slot;
    add_timer(timer_in(slot), delay);
}

static inline void add_first(size_t slot, uint64_t delay) {
    init_timer(timer_in(slot), slot);
    add(slot, delay);
}

/* What every callback does. */
static inline void on_fired(void *data) {
    size_t slot = (size_t)data;
    fired[fired_count++] = extra_words ? extra_of(slot)[extra_words - 1] : slot;
}
