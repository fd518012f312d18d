/* What the echo servers in C share: their sizes and their listener. */
#pragma once

#include "require.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* The same as in src/servers/mod.rs. */
enum { IDLE_SECONDS = 60, READ_SIZE = 64 * 1024, BACKLOG = 4096 };

/* Returns the port that the system chose. */
static inline int bind_to_loopback(int fd) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    require(bind(fd, (struct sockaddr *)&address, size) == 0, "bind");
    require(getsockname(fd, (struct sockaddr *)&address, &size) == 0, "getsockname");
    return ntohs(address.sin_port);
}

/* Accepted sockets inherit TCP_NODELAY, which saves a system call per connection. */
static inline int listen_on_loopback(void) {
    int on = 1;
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    require(fd >= 0, "socket");
    require(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0, "setsockopt");
    int port = bind_to_loopback(fd);
    require(listen(fd, BACKLOG) == 0, "listen");
    fprintf(stderr, "listen=127.0.0.1:%d\n", port);
    return fd;
}
