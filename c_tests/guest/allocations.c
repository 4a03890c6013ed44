/* Each allocation of each call fails in turn. The call then succeeds without it, or gives AC_ERR_MEMORY and leaves its
 * output as it was; and the next call works. Every trial is a new child, in which nothing is cached yet. */
#include "heap.h"
#include "host.h"
#include "workload.h"

#include <sys/mman.h>

typedef enum { ZEROED, EARLIER_RESULT, CALLERS, OVER_THE_INPUT, FORMS } Form;

/* What the children tell the parent. */
static struct {
    ac_tensor result;
    uint64_t digest;
    /* The bytes that the first refused allocation needed, beyond those in use before the call; or 0. */
    size_t needed;
    int refusals[4];
} * report;
static const char *const purposes[] = {"the result", "packed", "scratch", "temporary"};

static Operands operands;
static int step;
static Form form;
/* With one thread, how many allocations are granted. With several, how many bytes: the pool allocates in ways that
 * cannot fail, once it has found that there is room. */
static size_t limit;
static int32_t threads;

static void find_result(void) {
    CHECK_OK(run_step(step, &operands, &report->result));
    report->digest = digest(&report->result);
}

static ac_tensor make_output(void) {
    ac_tensor out = {0};
    if (form == EARLIER_RESULT)
        CHECK_OK(ac_relu(&operands.vector, &out));
    if (form == CALLERS || form == OVER_THE_INPUT) {
        out = report->result;
        out.handle = 0;
        out.data = fenced(AC_F32, SHAPE(3, (int64_t)byte_count(&operands.image)), FENCE_BEFORE).data;
        memset(out.data, 0x5a, byte_count(&out));
    }
    if (form == OVER_THE_INPUT) {
        operands.image.data = memcpy((char *)out.data + 4, operands.image.data, byte_count(&operands.image));
        if (step == 0) /* which reads the rows */
            operands.rows.data = memcpy(operands.image.data, operands.rows.data, byte_count(&operands.rows));
    }
    return out;
}

static void trial(void) {
    ac_tensor out = make_output(), before = out;
    uint64_t values = out.data ? digest(&out) : 0;
    CHECK_OK(ac_set_num_threads(threads));
    size_t in_use = heap_in_use();
    threads == 1 ? heap_limit_count(limit) : heap_limit_bytes(in_use + limit);
    ac_status status = run_step(step, &operands, &out);
    size_t needed = heap_lift_limits();
    report->needed = needed > in_use ? needed - in_use : needed > 0;
    if (status != AC_OK) {
        CHECK_STATUS(status, AC_ERR_MEMORY);
        CHECK(needed > 0 && strstr(ac_last_error(), "no memory"));
        CHECK(memcmp(&out, &before, sizeof out) == 0 && (!out.data || digest(&out) == values));
        if (form == EARLIER_RESULT)
            CHECK_OK(ac_tensor_permute(&before, (int32_t[]){0}, 1)); /* its handle is still live */
        for (size_t i = 0; i < COUNT(purposes); i++)
            report->refusals[i] += strstr(ac_last_error(), purposes[i]) != NULL;
        CHECK_OK(run_step(step, &operands, &out));
    }
    CHECK(digest(&out) == report->digest);
}

static void fail_each_in_turn(int32_t thread_count) {
    threads = thread_count;
    limit = 0;
    do {
        printf("step %d, output form %d, %d threads, limit %zu\n", step, (int)form, (int)threads, limit);
        in_child(trial);
        limit = threads > 1 && report->needed > limit ? report->needed : limit + 1;
    } while (report->needed > 0);
}

int main(void) {
    report = mmap(NULL, sizeof *report, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(report != MAP_FAILED);
    CHECK_OK(ac_set_num_threads(1));
    operands = make_operands(THREADED);
    for (step = 0; step < STEPS; step++) {
        report->result = (ac_tensor){0};
        in_child(find_result);
        for (form = ZEROED; form < FORMS; form++)
            fail_each_in_turn(1);
        form = ZEROED;
        fail_each_in_turn(4);
    }
    for (size_t i = 0; i < COUNT(purposes); i++)
        if (report->refusals[i] == 0)
            FAIL("no refusal mentioned \"%s\"", purposes[i]);
    return 0;
}
