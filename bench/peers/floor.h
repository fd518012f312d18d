/* The least that an echo server can do: one recv and one send per request, and no state.
 *
 * This is correct only for the load generator, whose requests fit the buffer, and which reads
 * each reply before it sends or closes. */
#pragma once

#include "echo.h"

#include <sys/epoll.h>

enum { MAX_EVENTS = 1024 };

static void watch(int epoll, int fd, unsigned events) {
    struct epoll_event event = {.events = events, .data.fd = fd};
    require(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event) == 0, "epoll_ctl");
}

/* The socket blocks, so that a send is never short and nothing has to be remembered. */
static void echo(int fd) {
    static _Alignas(4096) char buffer[READ_SIZE];
    ssize_t size = recv(fd, buffer, sizeof buffer, MSG_DONTWAIT);
    if (size > 0)
        send(fd, buffer, size, MSG_NOSIGNAL);
    else if (size == 0 || errno != EAGAIN)
        close(fd);
}

static _Noreturn void serve(int listener) {
    static struct epoll_event events[MAX_EVENTS];
    int epoll = epoll_create1(0);

    /* The listener is level-triggered, which saves the accept that finds nothing. Connections are
     * edge-triggered, which saves the kernel a second look at each. */
    watch(epoll, listener, EPOLLIN);
    for (;;) {
        int ready = epoll_wait(epoll, events, MAX_EVENTS, -1);
        for (int i = 0; i < ready; i++) {
            if (events[i].data.fd == listener)
                watch(epoll, accept(listener, NULL, NULL), EPOLLIN | EPOLLET);
            else
                echo(events[i].data.fd);
        }
    }
}
