/* Under the system's own cap on memory, an oversized result, packed copy or temporary is refused, and work goes on. */
#include "workload.h"

#include <sys/resource.h>
#include <unistd.h>

static void cap_address_space(size_t room) {
    unsigned long pages;
    struct rlimit cap;
    FILE *usage = fopen("/proc/self/statm", "r");
    CHECK(usage && fscanf(usage, "%lu", &pages) == 1 && fclose(usage) == 0 && getrlimit(RLIMIT_AS, &cap) == 0);
    cap.rlim_cur = pages * (size_t)sysconf(_SC_PAGESIZE) + room;
    CHECK(setrlimit(RLIMIT_AS, &cap) == 0);
}

int main(void) {
    enum { SIDE = 1 << 14 };
    CHECK_OK(ac_set_num_threads(1));
    uint64_t expected = run_workload();
    /* Each is 1 GiB, which is never touched. */
    ac_tensor large = fenced(AC_F32, SHAPE(SIDE, SIDE), FENCE_AFTER), turned = large, weight = large;
    ac_tensor rows = fenced(AC_F32, SHAPE(64, SIDE), FENCE_AFTER), given = fenced(AC_F32, SHAPE(64, SIDE), FENCE_AFTER);
    CHECK_OK(ac_tensor_permute(&turned, (int32_t[]){1, 0}, 2));
    CHECK_OK(ac_tensor_freeze(&weight));
    make_read_only(&large);
    make_read_only(&given);
    ac_tensor earlier = {0}, zeroed = {0};
    CHECK_OK(ac_relu((ac_tensor[]){F32(SHAPE(2), -1, 2)}, &earlier));

    /* There is no room for this many workers, but later there is for a few. */
    for (int32_t threads = 256; threads >= 4; threads /= 64) {
        CHECK_OK(ac_set_num_threads(threads));
        cap_address_space(256 << 20);
        CHECK_REFUSED(ac_relu(&large, &zeroed), AC_ERR_MEMORY, "the result");
        CHECK_REFUSED(ac_relu(&large, &earlier), AC_ERR_MEMORY, "the result");
        CHECK_REFUSED(ac_tensor_alloc(AC_F32, 2, large.shape, &zeroed), AC_ERR_MEMORY, "the tensor");
        CHECK_REFUSED(ac_linear(&rows, &weight, NULL, &given), AC_ERR_MEMORY, "packed");
        CHECK_REFUSED(ac_relu(&turned, &large), AC_ERR_MEMORY, "temporary");
        CHECK(memcmp(&zeroed, &(ac_tensor){0}, sizeof zeroed) == 0);
        CHECK_TENSOR(&earlier, AC_F32, SHAPE(2), VALUES(0, 2));
        CHECK(run_workload() == expected);
    }
    return 0;
}
