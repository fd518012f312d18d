/* Answers each byte from its one client with the file `download`, through a blocking sendfile. */
#include "../echo.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/sendfile.h>

int main(void) {
    int file = open("download", O_RDONLY);
    require(file >= 0, "download");
    off_t size = lseek(file, 0, SEEK_END);

    struct pollfd listener = {.fd = listen_on_loopback(), .events = POLLIN};
    require(poll(&listener, 1, -1) == 1, "poll");
    int client = accept(listener.fd, NULL, NULL);
    require(client >= 0, "accept");

    for (char request; recv(client, &request, 1, 0) == 1;)
        for (off_t sent = 0; sent < size;) require(sendfile(client, file, &sent, size - sent) > 0, "sendfile");
}
