#include "host.h"

#include <glob.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static void add_if_worker(const char *status_path, Workers *workers) {
    char line[256];
    unsigned long switches;
    unsigned long long blocked;
    FILE *status = fopen(status_path, "r");
    if (!status)
        return; /* the thread has just ended */
    if (fgets(line, sizeof line, status) && strcmp(line, "Name:\tautocast\n") == 0) {
        workers->count++;
        while (fgets(line, sizeof line, status)) {
            workers->asleep += strncmp(line, "State:\tS", 8) == 0;
            if (sscanf(line, "SigBlk: %llx", &blocked) == 1)
                workers->blocked &= blocked;
            if (sscanf(line, "%*[novlutary]_ctxt_switches: %lu", &switches) == 1)
                workers->switches += switches;
        }
    }
    fclose(status);
}

Workers find_workers(void) {
    Workers workers = {.blocked = ~0ull};
    glob_t found;
    CHECK(glob("/proc/self/task/*/status", 0, NULL, &found) == 0);
    for (size_t i = 0; i < found.gl_pathc; i++)
        add_if_worker(found.gl_pathv[i], &workers);
    globfree(&found);
    return workers;
}

Workers await_idle_workers(int count) {
    Workers workers = find_workers();
    for (int tries = 0; workers.count < count || workers.asleep < workers.count; tries++) {
        if (tries == 6000)
            FAIL("%d of %d workers are asleep; at least %d were expected", workers.asleep, workers.count, count);
        sleep_ms(10);
        workers = find_workers();
    }
    return workers;
}

void sleep_ms(long milliseconds) {
    nanosleep(&(struct timespec){.tv_sec = milliseconds / 1000, .tv_nsec = milliseconds % 1000 * 1000000}, NULL);
}

pthread_t start_thread(void *(*function)(void *), void *argument, size_t stack_size) {
    pthread_t thread;
    pthread_attr_t attributes;
    CHECK(pthread_attr_init(&attributes) == 0);
    CHECK(stack_size == 0 || pthread_attr_setstacksize(&attributes, stack_size) == 0);
    CHECK(pthread_create(&thread, &attributes, function, argument) == 0);
    pthread_attr_destroy(&attributes);
    return thread;
}

void join_thread(pthread_t thread) { CHECK(pthread_join(thread, NULL) == 0); }

pid_t start_child(void (*function)(void)) {
    fflush(NULL);
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        alarm(280); /* a child that hangs must not outlive the test */
        function();
        exit(EXIT_SUCCESS);
    }
    return child;
}

void await_child(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child);
    if (WIFSIGNALED(status))
        FAIL("a child died: %s", strsignal(WTERMSIG(status)));
    if (WEXITSTATUS(status) == SKIPPED)
        exit(SKIPPED);
    CHECK(WEXITSTATUS(status) == EXIT_SUCCESS);
}

void in_child(void (*function)(void)) { await_child(start_child(function)); }
