/* Timers on libev. A reset is ev_timer_again, which moves the timer within the heap. */
#include "../require.h"

#include <ev.h>

typedef ev_timer watcher;
enum { CLOCK_STEP = 1000 };

#include "script.h"

static struct ev_loop *loop;

static void on_timer(struct ev_loop *, ev_timer *timer, int) {
    /* A reset has made the timer repeat. */
    if (timer->repeat) ev_timer_stop(loop, timer);
    on_fired(timer->data);
}

static void open_loop(void) { loop = ev_default_loop(0); }

static void init_timer(ev_timer *timer, size_t slot) {
    ev_init(timer, on_timer);
    timer->data = (void *)slot;
}

static void add_timer(ev_timer *timer, uint64_t delay) {
    ev_timer_set(timer, delay * 1e-6, 0);
    ev_timer_start(loop, timer);
}

static void cancel_timer(ev_timer *timer) { ev_timer_stop(loop, timer); }

static void reset_timer(ev_timer *timer, uint64_t delay) {
    timer->repeat = delay * 1e-6;
    ev_timer_again(loop, timer);
}

static void turn_with(void (*work)(void)) {
    ev_run(loop, EVRUN_NOWAIT);
    work();
}

static void turn_waiting(void) { ev_run(loop, EVRUN_ONCE); }
