/* Posts on libevent, woken by event_active, which needs its locks turned on. */
#include "script.h"

#include <event2/event.h>
#include <event2/thread.h>

static struct event_base *base;
static struct event *waker;

static void on_wake(evutil_socket_t, short, void *) { deliver_posts(); }

static void open_loop(void) {
    evthread_use_pthreads();
    base = event_base_new();
    waker = event_new(base, -1, 0, on_wake, NULL);
}

static void run_loop(void) { event_base_loop(base, EVLOOP_NO_EXIT_ON_EMPTY); }

static void wake_loop(void) { event_active(waker, 0, 0); }
