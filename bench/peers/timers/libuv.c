/* Timers on libuv, which counts whole milliseconds. Handles are used again, never closed. */
#include "../require.h"

#include <uv.h>

typedef uv_timer_t watcher;
enum { CLOCK_STEP = 2000000 };

#include "script.h"

static uv_loop_t *loop;

static void on_timer(uv_timer_t *timer) { on_fired(timer->data); }

static void open_loop(void) { loop = uv_default_loop(); }

static void init_timer(uv_timer_t *timer, size_t slot) {
    /* Lateness uses one slot over and over, and a handle may join its loop only once. */
    if (timer->loop != loop) uv_timer_init(loop, timer);
    timer->data = (void *)slot;
}

static void add_timer(uv_timer_t *timer, uint64_t delay) {
    uv_timer_start(timer, on_timer, (delay + 999) / 1000, 0);
}

static void cancel_timer(uv_timer_t *timer) { uv_timer_stop(timer); }

static void reset_timer(uv_timer_t *timer, uint64_t delay) { add_timer(timer, delay); }

static void turn_with(void (*work)(void)) {
    uv_run(loop, UV_RUN_NOWAIT);
    work();
}

static void turn_waiting(void) { uv_run(loop, UV_RUN_ONCE); }
