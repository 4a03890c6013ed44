/* A panic in a worker comes back as AC_ERR_INTERNAL, silently, and the library goes on working. */
#include "host.h"
#include "workload.h"

#include <unistd.h>

/* Only a library built with the cargo feature "faults" has this. */
__attribute__((weak)) void autocast_set_worker_panics(bool enabled);

static Operands operands;

/* Says whether the step was shared with a worker, and so failed. */
static bool fails(int step, ac_tensor *out) {
    ac_tensor before = *out;
    autocast_set_worker_panics(true);
    ac_status status = run_step(step, &operands, out);
    autocast_set_worker_panics(false);
    if (status == AC_OK)
        return false;
    CHECK_STATUS(status, AC_ERR_INTERNAL);
    CHECK(strstr(ac_last_error(), "on purpose") && memcmp(out, &before, sizeof before) == 0);
    return true;
}

int main(void) {
    if (!autocast_set_worker_panics) {
        puts("this test needs a library with the feature \"faults\", as `make test-asan` builds");
        return getenv("AUTOCAST_TEST_FAULTS") ? EXIT_FAILURE : SKIPPED;
    }
    CHECK_OK(ac_set_num_threads(4));
    uint64_t expected = run_workload();
    operands = make_operands(LARGE);
    FILE *printed = tmpfile();
    int saved = dup(STDERR_FILENO), failures = 0;
    ac_tensor out = {0};
    CHECK(printed && saved >= 0);
    for (int step = 0; step < STEPS; step++) {
        CHECK(dup2(fileno(printed), STDERR_FILENO) >= 0);
        failures += fails(step, &out);
        CHECK(dup2(saved, STDERR_FILENO) >= 0);
        CHECK_OK(ac_relu(&operands.vector, &out));
    }
    printf("%d of %d steps failed\n", failures, STEPS);
    CHECK(failures > STEPS / 2 && lseek(fileno(printed), 0, SEEK_END) == 0);
    CHECK(run_workload() == expected);
    CHECK(await_idle_workers(3).count == 3);
    ac_tensor_free(&out);
    free_operands(&operands);
    return 0;
}
