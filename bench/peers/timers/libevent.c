/* Timers on libevent: embedded events, no locks, and its queue for timeouts that are all equal. */
#include "../require.h"

#include <event2/event.h>
#include <event2/event_struct.h>

typedef struct event watcher;
/* libevent reads the coarse clock, which moves once per kernel tick, or less often when idle. */
enum { CLOCK_STEP = 20000000 };

#include "script.h"

static struct event_base *base;
static struct event work_event;
static uint64_t common_delay;
static const struct timeval *common_timeout;

static struct timeval timeval_of(uint64_t delay) {
    return (struct timeval){.tv_sec = delay / 1000000, .tv_usec = delay % 1000000};
}

static void on_timer(evutil_socket_t, short, void *data) { on_fired(data); }

static void on_work(evutil_socket_t, short, void *work) { ((void (*)(void))work)(); }

static void open_loop(void) {
    base = event_base_new();
    if (rng.pattern != EQUAL) return;
    struct timeval timeout = timeval_of(common_delay = next_delay());
    common_timeout = event_base_init_common_timeout(base, &timeout);
}

static void init_timer(struct event *timer, size_t slot) {
    evtimer_assign(timer, base, on_timer, (void *)slot);
}

static void add_timer(struct event *timer, uint64_t delay) {
    struct timeval timeout = timeval_of(delay);
    evtimer_add(timer, delay == common_delay ? common_timeout : &timeout);
}

static void cancel_timer(struct event *timer) { evtimer_del(timer); }

static void reset_timer(struct event *timer, uint64_t delay) { add_timer(timer, delay); }

/* The time is cached only while callbacks run. */
static void turn_with(void (*work)(void)) {
    evtimer_assign(&work_event, base, on_work, work);
    event_active(&work_event, 0, 0);
    event_base_loop(base, EVLOOP_ONCE | EVLOOP_NONBLOCK);
}

static void turn_waiting(void) { event_base_loop(base, EVLOOP_ONCE); }
