/* UDP echo on libuv: recvmmsg into one shared buffer, and uv_udp_try_send without a copy. */
#include "udp.h"

#include <uv.h>

/* libuv takes at most so many datagrams per call, and wants 64 KiB for each. */
enum { BATCH = 20 };

static void provide_buffer(uv_handle_t *, size_t, uv_buf_t *out) {
    static _Alignas(4096) char buffer[BATCH * READ_SIZE];
    *out = uv_buf_init(buffer, sizeof buffer);
}

static void on_datagram(uv_udp_t *udp, ssize_t size, const uv_buf_t *buffer, const struct sockaddr *peer,
                        unsigned) {
    if (size < 0 || peer == NULL) return;
    uv_buf_t reply = uv_buf_init(buffer->base, size);
    require(uv_udp_try_send(udp, &reply, 1, peer) == size, "uv_udp_try_send");
}

int main(void) {
    uv_loop_t *loop = uv_default_loop();
    uv_udp_t udp;
    require(uv_udp_init_ex(loop, &udp, AF_UNSPEC | UV_UDP_RECVMMSG) == 0, "uv_udp_init_ex");
    require(uv_udp_open(&udp, udp_on_loopback()) == 0, "uv_udp_open");
    require(uv_udp_recv_start(&udp, provide_buffer, on_datagram) == 0, "uv_udp_recv_start");
    return uv_run(loop, UV_RUN_DEFAULT);
}
