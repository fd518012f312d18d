/* The senders and the receiver, as in senders.rs and inbox.rs of src/suites/posts.
 *
 * An event is one word. A closure is a function's address, followed by the words it captures. */
#pragma once

#include "queue.h"

#include <sched.h>
#include <semaphore.h>

enum { SENDER_BITS = 4, MOST_SENDERS = 1 << SENDER_BITS, MOST_WORDS = 8 };
enum { ROUND_TRIPS = 50, PAUSE_MICROS = 50 };

static uint64_t senders, burst, closures, words;
static pthread_barrier_t all_started;
static sem_t answered;

/* On cache lines of its own, away from what the senders read. */
static struct {
    _Alignas(128) uint64_t next[MOST_SENDERS];
    uint64_t received;
    struct words posts;
} inbox;

static void receive(const uintptr_t *event) {
    if (words > 0)
        check(*event >> SENDER_BITS == inbox.next[*event % MOST_SENDERS]++,
              "a post was lost, repeated or overtaken");
    if (++inbox.received < burst) return;
    memset(inbox.next, 0, sizeof inbox.next);
    inbox.received = 0;
    sem_post(&answered);
}

static void deliver_posts(void) {
    struct words posts = inbox.posts = dequeue_all(inbox.posts);
    for (size_t at = 0; at < posts.count; at += closures + words) {
        if (closures)
            ((typeof(receive) *)posts.items[at])(&posts.items[at + 1]);
        else
            receive(&posts.items[at]);
    }
}

static void *send_share(void *sender) {
    uintptr_t call[1 + MOST_WORDS] = {(uintptr_t)receive};
    pthread_barrier_wait(&all_started);
    for (uint64_t place = 0, share = burst / senders; place < share; place++) {
        uintptr_t event = place << SENDER_BITS | (uintptr_t)sender;
        if (closures) {
            for (size_t word = 1; word <= words; word++) call[word] = event;
            enqueue(call, 1 + words);
        } else {
            enqueue(&event, 1);
        }
    }
    return NULL;
}

static void time_burst(void) {
    pthread_t threads[MOST_SENDERS];
    for (uintptr_t sender = 1; sender < senders; sender++)
        check(pthread_create(&threads[sender], NULL, send_share, (void *)sender) == 0, "no thread");
    int64_t start = now();
    send_share(0);
    sem_wait(&answered);
    int64_t elapsed = now() - start;
    for (size_t sender = 1; sender < senders; sender++) pthread_join(threads[sender], NULL);
    report(burst, elapsed);
}

static void time_round_trips(void) {
    int64_t elapsed = 0;
    for (int trip = 0; trip < ROUND_TRIPS; trip++) {
        usleep(PAUSE_MICROS);
        int64_t start = now();
        enqueue(&(uintptr_t){0}, 1);
        sem_wait(&answered);
        elapsed += now() - start;
    }
    report(ROUND_TRIPS, elapsed);
}

static void *receiver(void *) {
    run_loop();
    return NULL;
}

static void move_to_other_core(void) {
    cpu_set_t cores;
    CPU_ZERO(&cores);
    CPU_SET(setting("BENCH_OTHER_CORE"), &cores);
    require(sched_setaffinity(0, sizeof cores, &cores) == 0, "sched_setaffinity");
}

int main(void) {
    senders = setting("BENCH_SENDERS");
    burst = setting("BENCH_BURST");
    closures = setting("BENCH_CLOSURES");
    words = setting("BENCH_WORDS");
    pthread_barrier_init(&all_started, NULL, senders);
    sem_init(&answered, 0, 0);

    pthread_t thread;
    open_loop();
    check(pthread_create(&thread, NULL, receiver, NULL) == 0, "no thread");
    if (!setting("BENCH_ONE_CORE")) move_to_other_core();
    ready();
    while (await_turn()) burst == 1 ? time_round_trips() : time_burst();
    pass();
}
