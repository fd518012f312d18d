/* A peer that cannot go on says why and exits. Include this first. */
#pragma once

#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>

static inline void require(int holds, const char *what) {
    if (holds) return;
    perror(what);
    exit(EXIT_FAILURE);
}

static inline void *allocate(size_t size) {
    void *memory = malloc(size);
    require(memory != NULL, "malloc");
    return memory;
}
