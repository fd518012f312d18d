/* The socket of the UDP servers in C. */
#pragma once

#include "../echo.h"

/* The same as in src/suites/transports/udp.rs. */
enum { RECEIVE_BUFFER = 4 << 20 };

static inline int udp_on_loopback(void) {
    int size = RECEIVE_BUFFER;
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    require(fd >= 0, "socket");
    require(setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &size, sizeof size) == 0, "setsockopt");
    fprintf(stderr, "listen=udp:127.0.0.1:%d\n", bind_to_loopback(fd));
    return fd;
}
