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

/* Accepted sockets inherit TCP_NODELAY, which saves a system call per connection. */
static inline int listen_on_loopback(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int on = 1;

    int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    require(fd >= 0, "socket");
    require(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0, "setsockopt");
    require(bind(fd, (struct sockaddr *)&address, size) == 0, "bind");
    require(listen(fd, BACKLOG) == 0, "listen");
    require(getsockname(fd, (struct sockaddr *)&address, &size) == 0, "getsockname");
    fprintf(stderr, "listen=127.0.0.1:%d\n", ntohs(address.sin_port));
    return fd;
}
