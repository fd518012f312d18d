/* The floor, over a Unix socket in the working directory. */
#include "../floor.h"

#include <sys/un.h>

int main(void) {
    struct sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = "echo.sock"};
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    require(fd >= 0, "socket");
    require(bind(fd, (struct sockaddr *)&address, sizeof address) == 0, "bind");
    require(listen(fd, BACKLOG) == 0, "listen");
    fprintf(stderr, "listen=unix:%s\n", address.sun_path);
    serve(fd);
}
