/* The queue that these libraries leave to their users: an array under a mutex.
 *
 * The receiver swaps the array for an empty one, and only a post that finds the array empty wakes
 * the loop. Posts are stored by value, so none allocates. The queue has no limit. */
#pragma once

#include "../runner.h"

#include <pthread.h>

/* From the library's file. `wake_loop` makes the loop call `deliver_posts`. */
static void open_loop(void);
static void run_loop(void);
static void wake_loop(void);

struct words {
    uintptr_t *items;
    size_t count, capacity;
};

static struct {
    _Alignas(128) pthread_mutex_t lock;
    struct words waiting;
} queue = {.lock = PTHREAD_MUTEX_INITIALIZER};

static inline void enqueue(const uintptr_t *post, size_t size) {
    struct words *waiting = &queue.waiting;
    pthread_mutex_lock(&queue.lock);
    bool was_empty = waiting->count == 0;
    if (waiting->count + size > waiting->capacity) {
        waiting->capacity = 2 * waiting->capacity + size;
        waiting->items = realloc(waiting->items, waiting->capacity * sizeof *post);
        require(waiting->items != NULL, "realloc");
    }
    for (size_t word = 0; word < size; word++) waiting->items[waiting->count + word] = post[word];
    waiting->count += size;
    pthread_mutex_unlock(&queue.lock);
    if (was_empty) wake_loop();
}

/* Takes all that waits, in exchange for an array that has been read. */
static inline struct words dequeue_all(struct words spent) {
    spent.count = 0;
    pthread_mutex_lock(&queue.lock);
    struct words taken = queue.waiting;
    queue.waiting = spent;
    pthread_mutex_unlock(&queue.lock);
    return taken;
}
