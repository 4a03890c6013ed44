#include "workload.h"

const Recipe THREADED = {2, 32, 48, 56, AC_F32, FENCE_AFTER, 1};
const Recipe LARGE = {4, 16, 192, 192, AC_BF16, FENCE_AFTER, 1};

/* The values are made from bits, so that they do not depend on the floating-point environment. */
static ac_tensor random_input(Recipe recipe, Shape shape, uint32_t state) {
    ac_tensor values = fenced(AC_F32, shape, recipe.fence), input = fenced(recipe.dtype, shape, recipe.fence);
    uint32_t scale, *bits = values.data;
    memcpy(&scale, &recipe.scale, sizeof scale);
    for (size_t i = 0, count = byte_count(&values) / sizeof *bits; i < count; i++) {
        state = state * 1664525 + 1013904223;
        bits[i] = (scale - (state >> 7) % (scale + 1)) | (state << 15 & 0x80000000);
    }
    CHECK_OK(ac_cast(&values, recipe.dtype, &input));
    unmap(&values);
    make_read_only(&input);
    return input;
}

static ac_tensor random_weight(Recipe recipe, Shape shape, uint32_t seed) {
    recipe.scale = 1;
    ac_tensor weight = random_input(recipe, shape, seed);
    CHECK_OK(ac_tensor_freeze(&weight));
    return weight;
}

Operands make_operands(Recipe recipe) {
    int64_t n = recipe.batch, c = recipe.channels, h = recipe.height, w = recipe.width;
    Operands made = {
        .image = random_input(recipe, SHAPE(n, c, h, w), 1),
        .image_last = random_input(recipe, SHAPE(n, h, w, c), 2),
        .rows = random_input(recipe, SHAPE(n * h * w, c), 3),
        .filter = random_weight(recipe, SHAPE(c, c, 3, 3), 4),
        .depthwise = random_weight(recipe, SHAPE(c, 1, 3, 3), 5),
        .matrix = random_weight(recipe, SHAPE(c, c), 6),
        .vector = random_weight(recipe, SHAPE(c), 7),
    };
    CHECK_OK(ac_tensor_permute(&made.image_last, (int32_t[]){0, 3, 1, 2}, 4));
    return made;
}

void free_operands(Operands *in) {
    ac_tensor *all[] = {&in->image, &in->image_last, &in->rows, &in->filter, &in->depthwise, &in->matrix, &in->vector};
    for (size_t i = 0; i < COUNT(all); i++)
        unmap(all[i]);
}

static ac_status gather_both_ends(const ac_tensor *rows, ac_tensor *out) {
    int64_t indices[1500];
    for (size_t i = 0; i < COUNT(indices); i++)
        indices[i] = i % 2 ? rows->shape[0] - 1 : 0;
    return ac_embedding(rows, indices, COUNT(indices), out);
}

ac_status run_step(int step, const Operands *in, ac_tensor *out) {
    const ac_conv2d_params same = {.padding = {1, 1}}, each = {.padding = {1, 1}, .groups = in->vector.shape[0]};
    const ac_pool2d_params window = {.kernel = {3, 3}, .stride = {2, 2}, .padding = {1, 1}};
    ac_tensor columns = in->rows, one_row = in->rows, unfrozen = in->filter;
    CHECK_OK(ac_tensor_permute(&columns, (int32_t[]){1, 0}, 2));
    CHECK_OK(ac_tensor_select(&one_row, 0, -1));
    unfrozen.handle = 0;
    /* clang-format off */
    switch (step) {
    case 0: return ac_linear(&in->rows, &in->matrix, &in->vector, out);
    case 1: return ac_linear_prelu(&in->rows, &in->matrix, NULL, &in->vector, out);
    case 2: return ac_linear(&one_row, &in->rows, NULL, out);
    case 3: return ac_matmul(&in->rows, &in->matrix, out);
    case 4: return ac_matmul(&columns, &in->rows, out);
    case 5: return ac_conv2d(&in->image, &unfrozen, &in->vector, &same, out);
    case 6: return ac_conv2d_prelu(&in->image_last, &in->filter, NULL, &same, &in->vector, out);
    case 7: return ac_conv2d(&in->image_last, &in->depthwise, &in->vector, &each, out);
    case 8: return ac_prelu(&in->image, &in->vector, out);
    case 9: return ac_prelu_backward(&in->image, &in->image_last, &in->vector, out, NULL);
    case 10: return ac_prelu_backward(&in->image, &in->image, &in->vector, NULL, out);
    case 11: return ac_cast(&in->image, in->image.dtype == AC_F32 ? AC_BF16 : AC_F32, out);
    case 12: return ac_contiguous(&in->image_last, out);
    case 13: return ac_add(&in->image, &in->image_last, out);
    case 14: return ac_mul(&in->rows, &in->vector, out);
    case 15: return ac_relu(&in->image, out);
    case 16: return ac_gelu(&in->image_last, AC_GELU_ERF, out);
    case 17: return ac_max_pool2d(&in->image, &window, out);
    case 18: return ac_batch_norm(&in->image, &in->vector, &in->vector, &in->vector, NULL, 2.1, out);
    case 19: return ac_layer_norm(&in->rows, 1, &in->vector, &in->vector, 1e-5, out);
    case 20: return ac_softmax(&in->image, 1, out);
    case 21: return ac_mean(&in->image, (int32_t[]){2, 3}, 2, 0, out);
    case 22: return ac_mse_loss(&in->image, &in->image_last, out);
    case 23: return ac_cat((ac_tensor[]){in->image, in->image_last}, 2, 1, out);
    case 24: return gather_both_ends(&in->rows, out);
    }
    /* clang-format on */
    FAIL("there is no step %d", step);
    return AC_ERR_ARGUMENT;
}

static uint64_t mix(uint64_t hash, uint64_t word) { return (hash << 23 | hash >> 41) * 0x9e3779b97f4a7c15 + word; }

uint64_t digest(const ac_tensor *tensor) {
    const unsigned char *bytes = tensor->data;
    uint64_t hash = (uint64_t)tensor->dtype, word;
    size_t count = byte_count(tensor), at = 0;
    for (; at + sizeof word <= count; at += sizeof word) {
        memcpy(&word, bytes + at, sizeof word);
        hash = mix(hash, word);
    }
    for (; at < count; at++)
        hash = mix(hash, bytes[at]);
    return hash;
}

uint64_t run_steps(const Operands *operands) {
    ac_tensor out = {0};
    uint64_t hash = 0;
    for (int step = 0; step < STEPS; step++) {
        CHECK_OK(run_step(step, operands, &out));
        hash = mix(hash, digest(&out));
    }
    ac_tensor_free(&out);
    return hash;
}

uint64_t run_workload(void) {
    Operands operands = make_operands(THREADED);
    uint64_t hash = run_steps(&operands);
    free_operands(&operands);
    return hash;
}
