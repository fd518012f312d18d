/* Echo on libuv: one shared read buffer, and uv_try_write before any copy.
 *
 * A request only stamps the loop's cached time. The idle timer looks at the stamp when it fires,
 * so the timer heap is not touched per request. */
#include "echo.h"

#include <signal.h>
#include <uv.h>

enum { IDLE_MS = IDLE_SECONDS * 1000 };

struct connection {
    uv_tcp_t tcp;
    uv_timer_t idle;
    uint64_t last_active;
};

struct backlog {
    uv_write_t request;
    char bytes[];
};

static void on_timer_closed(uv_handle_t *timer) { free(timer->data); }

static void on_tcp_closed(uv_handle_t *tcp) {
    struct connection *connection = tcp->data;
    uv_close((uv_handle_t *)&connection->idle, on_timer_closed);
}

static void hang_up(struct connection *connection) {
    uv_handle_t *tcp = (uv_handle_t *)&connection->tcp;
    if (!uv_is_closing(tcp)) uv_close(tcp, on_tcp_closed);
}

static void on_idle(uv_timer_t *timer) {
    struct connection *connection = timer->data;
    uint64_t silence = uv_now(timer->loop) - connection->last_active;
    if (silence >= IDLE_MS)
        hang_up(connection);
    else
        uv_timer_start(timer, on_idle, IDLE_MS - silence, 0);
}

static void on_written(uv_write_t *request, int status) {
    if (status < 0) hang_up(request->handle->data);
    free(request);
}

static void write_later(uv_stream_t *stream, const char *bytes, size_t size) {
    struct backlog *backlog = allocate(sizeof *backlog + size);
    uv_buf_t copy = uv_buf_init(memcpy(backlog->bytes, bytes, size), size);
    if (uv_write(&backlog->request, stream, &copy, 1, on_written) == 0) return;
    free(backlog);
    hang_up(stream->data);
}

static void provide_buffer(uv_handle_t *, size_t, uv_buf_t *out) {
    static _Alignas(4096) char buffer[READ_SIZE];
    *out = uv_buf_init(buffer, sizeof buffer);
}

static void on_read(uv_stream_t *stream, ssize_t size, const uv_buf_t *buffer) {
    struct connection *connection = stream->data;
    if (size < 0) hang_up(connection);
    if (size <= 0) return;

    connection->last_active = uv_now(stream->loop);
    uv_buf_t reply = uv_buf_init(buffer->base, size);
    int sent = uv_try_write(stream, &reply, 1);
    if (sent == UV_EAGAIN) sent = 0;
    if (sent < 0)
        hang_up(connection);
    else if (sent < size)
        write_later(stream, buffer->base + sent, size - sent);
}

static void on_connection(uv_stream_t *listener, int status) {
    if (status < 0) return;
    struct connection *connection = allocate(sizeof *connection);
    uv_stream_t *stream = (uv_stream_t *)&connection->tcp;
    uv_tcp_init(listener->loop, &connection->tcp);
    uv_timer_init(listener->loop, &connection->idle);
    connection->tcp.data = connection->idle.data = connection;
    connection->last_active = uv_now(listener->loop);
    uv_timer_start(&connection->idle, on_idle, IDLE_MS, 0);
    if (uv_accept(listener, stream) < 0 || uv_read_start(stream, provide_buffer, on_read) < 0)
        hang_up(connection);
}

int main(void) {
    uv_loop_t *loop = uv_default_loop();
    uv_tcp_t listener;
    signal(SIGPIPE, SIG_IGN);
    uv_tcp_init(loop, &listener);
    require(uv_tcp_open(&listener, listen_on_loopback()) == 0, "uv_tcp_open");
    require(uv_listen((uv_stream_t *)&listener, BACKLOG, on_connection) == 0, "uv_listen");
    return uv_run(loop, UV_RUN_DEFAULT);
}
