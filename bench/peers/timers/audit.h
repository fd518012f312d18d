/* The last check, as in src/suites/timers/audit.rs. */
#pragma once

#include "timers.h"

enum { AUDITED = 300, STEP_MICROS = 10000, STEP = STEP_MICROS * MICROSECOND, TIMEOUT_STEPS = 1000 };

static struct {
    size_t first_slot, pending;
    int64_t start, reached;
    struct {
        bool pending;
        int64_t earliest, latest;
    } timers[AUDITED];
} audit;

static void begin_audit(void) {
    for (size_t index = 0; index < AUDITED; index++) {
        size_t slot = audit.first_slot + index;
        int64_t steps = 1 + index * 5 % 8;
        add_first(slot, (index % 3 == 0 ? steps : 5) * STEP_MICROS);
        if (index % 3 == 1) reset_timer(timer_in(slot), steps * STEP_MICROS);
        if (index % 3 == 2) cancel_timer(timer_in(slot));
        audit.pending += audit.timers[index].pending = index % 3 != 2;
        audit.timers[index].earliest = audit.start + steps * STEP - CLOCK_STEP;
        audit.timers[index].latest = now() + steps * STEP;
    }
}

static void audit_fired(void) {
    for (size_t place = 0; place < fired_count; place++) {
        if (fired[place] < audit.first_slot) continue;
        typeof(*audit.timers) *timer = &audit.timers[fired[place] - audit.first_slot];
        check(timer->pending, "a timer fired twice, or after it was cancelled");
        check(timer->earliest <= now(), "a timer fired early");
        check(audit.reached <= timer->latest, "timers fired out of order");
        if (audit.reached < timer->earliest) audit.reached = timer->earliest;
        timer->pending = false;
        audit.pending--;
    }
    fired_count = 0;
}

static void run_audit(size_t first_slot) {
    audit.first_slot = first_slot;
    audit.start = now();
    turn_with(begin_audit);
    int64_t end = now() + 9 * STEP;
    while (audit.pending > 0 || now() < end) {
        check(now() < end + (int64_t)TIMEOUT_STEPS * STEP, "a timer never fired");
        turn_with(audit_fired);
    }
}
