/* Calls while a thread or the process ends, as the library's first and as later ones; and exit beside workers. */
#include "host.h"
#include "workload.h"

#include <sys/mman.h>
#include <unistd.h>

/* Shared with the children, so that a handler that never ran is noticed. */
static uint64_t *result;

/* For LeakSanitizer. Starting the workers gives a thread a destructor of Rust's, and when that happens as the thread
 * ends, glibc loses the 32 bytes in which it noted that. */
const char *__lsan_default_suppressions(void) { return "leak:__cxa_thread_atexit_impl"; }

static void work(void) {
    CHECK_OK(ac_set_num_threads(4));
    CHECK_OK(ac_autocast_enter(AC_BF16));
    *result = run_workload();
    CHECK_OK(ac_autocast_exit());
    CHECK_REFUSED(ac_autocast_exit(), AC_ERR_SCOPE, "no scope");
}

static void exit_with_idle_workers(void) {
    work();
    await_idle_workers(3);
}

static void first_call_at_exit(void) { CHECK(atexit(work) == 0); }

static void later_call_at_exit(void) {
    first_call_at_exit();
    work();
    *result = 0;
}

static void destructor(void *unused) {
    (void)unused;
    work();
}

static void *end_with_destructor(void *calls_first) {
    pthread_key_t key;
    if (calls_first)
        work();
    *result = 0;
    CHECK(pthread_key_create(&key, destructor) == 0 && pthread_setspecific(key, result) == 0);
    return NULL;
}

static void first_call_in_destructor(void) { join_thread(start_thread(end_with_destructor, NULL, 0)); }

static void later_call_in_destructor(void) { join_thread(start_thread(end_with_destructor, result, 0)); }

int main(void) {
    void (*const cases[])(void) = {exit_with_idle_workers, first_call_at_exit, later_call_at_exit,
                                   first_call_in_destructor, later_call_in_destructor};
    result = mmap(NULL, sizeof *result, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(result != MAP_FAILED);
    in_child(work);
    uint64_t expected = *result;
    for (size_t i = 0; i < COUNT(cases); i++) {
        *result = 0;
        in_child(cases[i]);
        if (*result != expected)
            FAIL("case %zu did not give the expected result", i);
    }
    return 0;
}
