/* Posts on libev, woken by ev_async. */
#include "script.h"

#include <ev.h>

static struct ev_loop *loop;
static ev_async waker;

static void on_wake(struct ev_loop *, ev_async *, int) { deliver_posts(); }

static void open_loop(void) {
    loop = ev_default_loop(0);
    ev_async_init(&waker, on_wake);
    ev_async_start(loop, &waker);
}

static void run_loop(void) { ev_run(loop, 0); }

static void wake_loop(void) { ev_async_send(loop, &waker); }
