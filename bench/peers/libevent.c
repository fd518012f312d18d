/* Echo on libevent: plain persistent events and one shared read buffer.
 *
 * A bufferevent would read 4 KiB at a time and call epoll_ctl twice per reply. The idle timeout is
 * a "common timeout", which libevent keeps in a queue instead of its heap. */
#include "echo.h"

#include <event2/event.h>
#include <event2/event_struct.h>
#include <event2/listener.h>

struct backlog {
    size_t sent, size;
    char bytes[];
};

/* A connection waits either to read or, while it has a backlog, to write. */
struct connection {
    struct event event;
    struct backlog *backlog;
};

static struct event_base *base;
static const struct timeval *idle_timeout;

static void on_readable(evutil_socket_t fd, short what, void *connection);
static void on_writable(evutil_socket_t fd, short what, void *connection);

static void watch(struct connection *connection, int fd) {
    if (connection->backlog)
        event_assign(&connection->event, base, fd, EV_WRITE | EV_PERSIST, on_writable, connection);
    else
        event_assign(&connection->event, base, fd, EV_READ | EV_PERSIST, on_readable, connection);
    event_add(&connection->event, idle_timeout);
}

static void set_backlog(struct connection *connection, int fd, struct backlog *backlog) {
    event_del(&connection->event);
    free(connection->backlog);
    connection->backlog = backlog;
    watch(connection, fd);
}

static void hang_up(struct connection *connection, int fd) {
    event_del(&connection->event);
    close(fd);
    free(connection->backlog);
    free(connection);
}

/* Returns how much the socket took, or -1 if it is broken. */
static ssize_t try_send(int fd, const char *bytes, size_t size) {
    ssize_t sent = send(fd, bytes, size, MSG_NOSIGNAL);
    return sent < 0 && errno == EAGAIN ? 0 : sent;
}

static void on_readable(evutil_socket_t fd, short what, void *connection) {
    static _Alignas(4096) char buffer[READ_SIZE];
    ssize_t size = what & EV_READ ? recv(fd, buffer, sizeof buffer, 0) : 0;
    if (size < 0 && errno == EAGAIN) return;

    ssize_t sent = size > 0 ? try_send(fd, buffer, size) : -1;
    if (sent < 0) {
        hang_up(connection, fd);
    } else if (sent < size) {
        struct backlog *backlog = allocate(sizeof *backlog + size - sent);
        *backlog = (struct backlog){.size = size - sent};
        memcpy(backlog->bytes, buffer + sent, backlog->size);
        set_backlog(connection, fd, backlog);
    }
}

static void on_writable(evutil_socket_t fd, short what, void *connection) {
    struct backlog *backlog = ((struct connection *)connection)->backlog;
    size_t left = backlog->size - backlog->sent;
    ssize_t sent = what & EV_WRITE ? try_send(fd, backlog->bytes + backlog->sent, left) : -1;
    if (sent < 0)
        hang_up(connection, fd);
    else if ((size_t)sent == left)
        set_backlog(connection, fd, NULL);
    else
        backlog->sent += sent;
}

static void on_connection(struct evconnlistener *, int fd, struct sockaddr *, int, void *) {
    struct connection *connection = allocate(sizeof *connection);
    connection->backlog = NULL;
    watch(connection, fd);
}

int main(void) {
    struct event_config *config = event_config_new();
    event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK);
    base = event_base_new_with_config(config);
    require(base != NULL, "event_base_new_with_config");
    idle_timeout = event_base_init_common_timeout(base, &(struct timeval){.tv_sec = IDLE_SECONDS});

    int listener = listen_on_loopback();
    require(evconnlistener_new(base, on_connection, NULL, 0, 0, listener) != NULL, "evconnlistener");
    return event_base_dispatch(base);
}
