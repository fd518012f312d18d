/* Posts on libev, woken by ev_async. */
#include "script.h"

#include <ev.h>

static struct ev_loop *loop;
static ev_async bell;

static void on_bell(struct ev_loop *, ev_async *, int) { deliver_posts(); }

static void open_loop(void) {
    loop = ev_default_loop(0);
    ev_async_init(&bell, on_bell);
    ev_async_start(loop, &bell);
}

static void run_loop(void) { ev_run(loop, 0); }

static void wake_loop(void) { ev_async_send(loop, &bell); }
