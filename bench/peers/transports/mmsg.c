/* UDP echo without an event loop: one blocking recvmmsg and one sendmmsg per batch. */
#include "udp.h"

enum { BATCH = 64, LARGEST = 2048 };

int main(void) {
    static char buffers[BATCH][LARGEST];
    static struct sockaddr_in peers[BATCH];
    static struct iovec parts[BATCH];
    static struct mmsghdr messages[BATCH];
    int fd = udp_on_loopback();

    for (int i = 0; i < BATCH; i++) {
        parts[i] = (struct iovec){buffers[i], LARGEST};
        messages[i].msg_hdr = (struct msghdr){
            .msg_name = &peers[i], .msg_namelen = sizeof peers[i], .msg_iov = &parts[i], .msg_iovlen = 1};
    }
    for (;;) {
        int count = recvmmsg(fd, messages, BATCH, MSG_WAITFORONE, NULL);
        if (count < 0) continue;
        for (int i = 0; i < count; i++) parts[i].iov_len = messages[i].msg_len;
        require(sendmmsg(fd, messages, count, 0) == count, "sendmmsg");
        for (int i = 0; i < count; i++) parts[i].iov_len = LARGEST;
    }
}
