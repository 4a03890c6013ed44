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

/* Few rows load each row of a narrow plain weight with the start of the next, which the last one lacks. */
static void run_fenced_heads(ac_dtype dtype, Fence fence) {
    for (int64_t cols = 1; cols <= 17; cols++) {
        const int64_t rows = 1 + cols % 3, depth = 150 + cols;
        ac_tensor x = fenced(dtype, SHAPE(rows, depth), fence), out = fenced(AC_F32, SHAPE(rows, cols), fence);
        ac_tensor across = fenced(dtype, SHAPE(depth, cols), fence), along = fenced(dtype, SHAPE(cols, depth), fence);
        CHECK_OK(ac_matmul(&x, &across, &out));
        CHECK_OK(ac_linear(&x, &along, NULL, &out));
        CHECK_OK(ac_tensor_freeze(&along));
        CHECK_OK(ac_linear(&x, &along, NULL, &out));
        ac_tensor *all[] = {&x, &out, &across, &along};
        for (size_t i = 0; i < COUNT(all); i++)
            unmap(all[i]);
    }
}

/* Tiles read a plain [K, N] weight where it lies, in every height and width that ends in a part of a vector. */
static void run_fenced_tiles(ac_dtype dtype, Fence fence) {
    const int64_t heights[] = {1, 2, 3, 4, 5, 6, 8, 16, 17, 32, 50}, depths[] = {9, 15, 530};
    for (size_t i = 0; i < COUNT(heights) * COUNT(depths); i++) {
        const int64_t rows = heights[i / COUNT(depths)], depth = depths[i % COUNT(depths)];
        for (int64_t cols = 1 + rows % 14; cols <= 144; cols += 16) {
            ac_tensor x = fenced(dtype, SHAPE(rows, depth), fence), weight = fenced(dtype, SHAPE(depth, cols), fence);
            ac_tensor out = fenced(AC_F32, SHAPE(rows, cols), fence);
            CHECK_OK(ac_matmul(&x, &weight, &out));
            /* Rows with gaps between them are staged in another way. */
            ac_tensor spaced = x, last_rows = weight;
            spaced.shape[1] = last_rows.shape[0] = depth - 2;
            last_rows.data = (char *)weight.data + 2 * cols * (dtype == AC_F32 ? 4 : 2);
            CHECK_OK(ac_matmul(&spaced, &last_rows, &out));
            unmap(&x);
            unmap(&weight);
            unmap(&out);
        }
    }
}

int main(void) {
    const int64_t sizes[][4] = {{1, 1, 1, 1},  {1, 3, 2, 5},  {2, 7, 3, 17},
                                {1, 16, 4, 8}, {1, 65, 5, 3}, {3, 33, 31, 37}};
    const ac_dtype dtypes[][2] = {{AC_F32, AC_F32}, {AC_F32, AC_BF16}, {AC_BF16, AC_BF16}, {AC_F16, AC_F16}};
    CHECK_OK(ac_set_num_threads(3));
    for (size_t d = 0; d < COUNT(dtypes); d++) {
        CHECK_OK(ac_autocast_enter(dtypes[d][1]));
        for (Fence fence = FENCE_AFTER; fence <= FENCE_BEFORE; fence++) {
            for (size_t s = 0; s < COUNT(sizes); s++)
                run_fenced((Recipe){sizes[s][0], sizes[s][1], sizes[s][2], sizes[s][3], dtypes[d][0], fence, 1});
            run_fenced_heads(dtypes[d][0], fence);
            run_fenced_tiles(dtypes[d][0], fence);
        }
        CHECK_OK(ac_autocast_exit());
    }
    return 0;
}
