/* The process around the library: its threads and its children. Nothing here calls the library. */
#ifndef AUTOCAST_TESTS_HOST_H
#define AUTOCAST_TESTS_HOST_H

#include "check.h"

#include <pthread.h>
#include <stdbool.h>
#include <sys/types.h>

/* The exit status with which ctest counts a test as skipped. */
enum { SKIPPED = 77 };

/* What Linux says of the library's threads. */
typedef struct {
    int count, asleep;
    /* How often they have left a CPU. */
    unsigned long switches;
    /* The signals that all of them block, with signal 1 in the lowest bit. */
    unsigned long long blocked;
} Workers;

Workers find_workers(void);

/* Waits until there are at least `count` workers, and all are asleep. */
Workers await_idle_workers(int count);

void sleep_ms(long milliseconds);

/* A `stack_size` of 0 is the default. */
pthread_t start_thread(void *(*function)(void *), void *argument, size_t stack_size);
void join_thread(pthread_t thread);

/* Runs `function` in a forked child, which then calls exit. */
pid_t start_child(void (*function)(void));

/* The child must exit with 0. If it was skipped, so is this process. */
void await_child(pid_t child);

void in_child(void (*function)(void));

#endif
