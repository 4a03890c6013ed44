/* Inputs are read-only, and they and the outputs begin or end at a guard page, at sizes that leave vectors part full.
 */
#include "workload.h"

static void run_fenced(Recipe recipe) {
    Operands operands = make_operands(recipe);
    ac_tensor result = {0};
    for (int step = 0; step < STEPS; step++) {
        CHECK_OK(run_step(step, &operands, &result));
        ac_tensor out = fenced(result.dtype, (Shape){result.ndim, result.shape}, recipe.fence);
        memcpy(out.strides, result.strides, sizeof out.strides);
        CHECK_OK(run_step(step, &operands, &out));
        if (digest(&out) != digest(&result))
            FAIL("step %d differs in the caller's memory, with %d channels", step, (int)recipe.channels);
        unmap(&out);
    }
    ac_tensor_free(&result);
    free_operands(&operands);
}

int main(void) {
    const int64_t sizes[][4] = {{1, 1, 1, 1},  {1, 3, 2, 5},  {2, 7, 3, 17},
                                {1, 16, 4, 8}, {1, 65, 5, 3}, {3, 33, 31, 37}};
    const ac_dtype dtypes[][2] = {{AC_F32, AC_F32}, {AC_F32, AC_BF16}, {AC_BF16, AC_BF16}, {AC_F16, AC_F16}};
    CHECK_OK(ac_set_num_threads(3));
    for (size_t d = 0; d < COUNT(dtypes); d++) {
        CHECK_OK(ac_autocast_enter(dtypes[d][1]));
        for (size_t s = 0; s < COUNT(sizes); s++)
            for (Fence fence = FENCE_AFTER; fence <= FENCE_BEFORE; fence++)
                run_fenced((Recipe){sizes[s][0], sizes[s][1], sizes[s][2], sizes[s][3], dtypes[d][0], fence, 1});
        CHECK_OK(ac_autocast_exit());
    }
    return 0;
}
