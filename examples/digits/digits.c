/* Trains a 64-128-10 PReLU classifier on handwritten digits three times: with autocast off, in bf16 and in f16.
 * The weights stay in f32 and the model's code never names a precision; only the scope around it changes. */
#include <autocast.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { ROWS = 1797, PIXELS = 64, HIDDEN = 128, CLASSES = 10, BATCH = 32, EPOCHS = 30 };
static const float LEARNING_RATE = 0.2f;
static const char *const DTYPE_NAMES[] = {
    [AC_DTYPE_NONE] = "off", [AC_F32] = "f32", [AC_BF16] = "bf16", [AC_F16] = "f16"};

typedef struct {
    float pixels[ROWS][PIXELS];
    int labels[ROWS], count;
} Digits;

enum { W1, B1, SLOPE, W2, B2, PARAMETERS };

typedef struct {
    ac_tensor weight[PARAMETERS], gradient[PARAMETERS];       /* always f32 */
    ac_tensor hidden, activated, logits, scores, grad_hidden; /* the library's results, reused at each step */
} Model;

static void check(ac_status status) {
    if (status != AC_OK) {
        fprintf(stderr, "%s\n", ac_last_error());
        exit(EXIT_FAILURE);
    }
}

static ac_tensor wrap(float *data, int32_t ndim, const int64_t *shape) {
    ac_tensor tensor;
    check(ac_tensor_wrap(data, AC_F32, ndim, shape, NULL, &tensor));
    return tensor;
}

/* A view is a copy of the descriptor with other sizes and strides. */
static ac_tensor transposed(const ac_tensor *matrix) {
    ac_tensor view = *matrix;
    for (int i = 0; i < 2; i++) {
        view.shape[i] = matrix->shape[1 - i];
        view.strides[i] = matrix->strides[1 - i];
    }
    return view;
}

static int64_t size_of(const ac_tensor *tensor) { return tensor->shape[0] * tensor->strides[0]; }

static Model model_new(void) {
    static const int64_t shapes[PARAMETERS][2] = {{HIDDEN, PIXELS}, {HIDDEN}, {HIDDEN}, {CLASSES, HIDDEN}, {CLASSES}};
    Model model = {0};
    uint32_t random = 1;
    for (int p = 0; p < PARAMETERS; p++) {
        int32_t ndim = shapes[p][1] ? 2 : 1;
        check(ac_tensor_alloc(AC_F32, ndim, shapes[p], &model.weight[p]));
        check(ac_tensor_alloc(AC_F32, ndim, shapes[p], &model.gradient[p]));
        float *values = model.weight[p].data;
        for (int64_t i = 0; i < size_of(&model.weight[p]); i++) {
            random = random * 1664525u + 1013904223u;
            values[i] = p == SLOPE ? 0.25f : (float)(random / 4294967296.0 - 0.5) / 4;
        }
    }
    return model;
}

static void model_free(Model *model) {
    ac_tensor *results[] = {&model->hidden, &model->activated, &model->logits, &model->scores, &model->grad_hidden};
    for (size_t i = 0; i < sizeof results / sizeof *results; i++)
        ac_tensor_free(results[i]);
    for (int p = 0; p < PARAMETERS; p++) {
        ac_tensor_free(&model->weight[p]);
        ac_tensor_free(&model->gradient[p]);
    }
}

/* Returns CLASSES scores for each row of x. */
static float *forward(Model *m, const ac_tensor *x) {
    check(ac_linear(x, &m->weight[W1], &m->weight[B1], &m->hidden));
    check(ac_prelu(&m->hidden, &m->weight[SLOPE], &m->activated));
    check(ac_linear(&m->activated, &m->weight[W2], &m->weight[B2], &m->logits));
    check(ac_cast(&m->logits, AC_F32, &m->scores));
    return m->scores.data;
}

/* Turns one row's scores into the gradient of its cross-entropy: their softmax, less one at the label. */
static void loss_gradient(float *scores, int label) {
    float largest = scores[0], sum = 0;
    for (int c = 1; c < CLASSES; c++)
        largest = fmaxf(largest, scores[c]);
    for (int c = 0; c < CLASSES; c++)
        sum += scores[c] = expf(scores[c] - largest);
    for (int c = 0; c < CLASSES; c++)
        scores[c] = scores[c] / sum - (c == label);
}

/* The gradients of a linear layer's parameters. An f32 output that the caller supplies is not rounded to 16 bits. */
static void linear_backward(const ac_tensor *grad, const ac_tensor *x, ac_tensor *grad_weight, ac_tensor *grad_bias) {
    float one = 1;
    ac_tensor ones, grad_t = transposed(grad);
    check(ac_tensor_wrap(&one, AC_F32, 1, grad->shape, (int64_t[]){0}, &ones));
    check(ac_matmul(&grad_t, x, grad_weight));
    check(ac_matmul(&grad_t, &ones, grad_bias));
}

static void train_step(Model *m, const ac_tensor *x, const int *labels) {
    float *scores = forward(m, x);
    for (int row = 0; row < x->shape[0]; row++)
        loss_gradient(&scores[row * CLASSES], labels[row]);

    linear_backward(&m->scores, &m->activated, &m->gradient[W2], &m->gradient[B2]);
    check(ac_matmul(&m->scores, &m->weight[W2], &m->grad_hidden));
    check(ac_prelu_backward(&m->grad_hidden, &m->hidden, &m->weight[SLOPE], &m->grad_hidden, &m->gradient[SLOPE]));
    linear_backward(&m->grad_hidden, x, &m->gradient[W1], &m->gradient[B1]);

    /* Dividing by the batch size only here keeps small gradients within the range of f16. */
    for (int p = 0; p < PARAMETERS; p++) {
        float *weight = m->weight[p].data, *gradient = m->gradient[p].data;
        for (int64_t i = 0, size = size_of(&m->weight[p]); i < size; i++)
            weight[i] -= LEARNING_RATE / BATCH * gradient[i];
    }
}

static void train(Model *model, Digits *digits) {
    for (int epoch = 0; epoch < EPOCHS; epoch++)
        for (int row = 0; row < digits->count; row += BATCH) {
            int rows = digits->count - row < BATCH ? digits->count - row : BATCH;
            ac_tensor x = wrap(digits->pixels[row], 2, (int64_t[]){rows, PIXELS});
            train_step(model, &x, &digits->labels[row]);
        }
}

static double accuracy(Model *model, Digits *digits) {
    ac_tensor x = wrap(digits->pixels[0], 2, (int64_t[]){digits->count, PIXELS});
    const float *scores = forward(model, &x);
    int right = 0;
    for (int row = 0; row < digits->count; row++, scores += CLASSES) {
        int best = 0;
        for (int c = 1; c < CLASSES; c++)
            best = scores[c] > scores[best] ? c : best;
        right += best == digits->labels[row];
    }
    return 100.0 * right / digits->count;
}

/* Holds out every fifth row. Returns whether the file had them all. */
static int load(FILE *file, Digits *training, Digits *held_out) {
    for (int row = 0; row < ROWS; row++) {
        Digits *set = row % 5 == 4 ? held_out : training;
        for (int i = 0, ink; i < PIXELS; i++) {
            if (fscanf(file, "%d,", &ink) != 1)
                return 0;
            set->pixels[set->count][i] = ink / 16.0f;
        }
        if (fscanf(file, "%d", &set->labels[set->count++]) != 1)
            return 0;
    }
    return 1;
}

static double milliseconds(void) {
    struct timespec now;
    timespec_get(&now, TIME_UTC);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

static void print_layer(const char *name, ac_dtype input, const ac_tensor *weight, const ac_tensor *output) {
    printf("  %-7s input %-4s  weight %s  ->  %s\n", name, DTYPE_NAMES[input], DTYPE_NAMES[weight->dtype],
           DTYPE_NAMES[output->dtype]);
}

static void run(ac_dtype precision, Digits *training, Digits *held_out) {
    Model m = model_new();
    check(ac_autocast_enter(precision));
    double start = milliseconds();
    train(&m, training);
    double elapsed = milliseconds() - start, percent = accuracy(&m, held_out);
    check(ac_autocast_exit());

    printf("\nautocast %s: accuracy %.1f%%, trained in %.0f ms\n", DTYPE_NAMES[precision], percent, elapsed);
    print_layer("linear", AC_F32, &m.weight[W1], &m.hidden);
    print_layer("prelu", m.hidden.dtype, &m.weight[SLOPE], &m.activated);
    print_layer("linear", m.activated.dtype, &m.weight[W2], &m.logits);
    if (ac_prelu(&m.hidden, &m.weight[SLOPE], &m.activated) != AC_OK)
        printf("  the same prelu outside the scope: %s\n", ac_last_error());
    model_free(&m);
}

int main(int argc, char **argv) {
    static Digits training, held_out;
    FILE *file = argc == 2 ? fopen(argv[1], "r") : NULL;
    if (!file || !load(file, &training, &held_out)) {
        fprintf(stderr, "usage: %s digits.csv (a readable file of %d rows, each %d pixels and a label)\n", argv[0],
                ROWS, PIXELS);
        return EXIT_FAILURE;
    }
    fclose(file);

    printf("autocast %s, kernels %s, threads %d\n", ac_version(), ac_isa_name(), (int)ac_get_num_threads());
    printf("%d-%d-%d PReLU classifier: %d epochs on %d digits, %d more held out\n", PIXELS, HIDDEN, CLASSES, EPOCHS,
           training.count, held_out.count);
    run(AC_DTYPE_NONE, &training, &held_out);
    run(AC_BF16, &training, &held_out);
    run(AC_F16, &training, &held_out);
    return EXIT_SUCCESS;
}
