/* Posts on libuv, woken by uv_async. */
#include "script.h"

#include <uv.h>

static uv_async_t waker;

static void on_wake(uv_async_t *) { deliver_posts(); }

static void open_loop(void) { uv_async_init(uv_default_loop(), &waker, on_wake); }

static void run_loop(void) { uv_run(uv_default_loop(), UV_RUN_DEFAULT); }

static void wake_loop(void) { uv_async_send(&waker); }
