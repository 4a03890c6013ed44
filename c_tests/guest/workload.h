/* Every operation once, on read-only inputs that touch guard pages. No result may depend on threads or on the host, so
 * a test compares digests of the results' bits. */
#ifndef AUTOCAST_TESTS_WORKLOAD_H
#define AUTOCAST_TESTS_WORKLOAD_H

#include "fence.h"

typedef struct {
    int64_t batch, channels, height, width;
    ac_dtype dtype;
    Fence fence;
    /* The values lie between this and its negative. */
    float scale;
} Recipe;

/* The convolutions wake the workers, and the other operations are shared with any that are awake. */
extern const Recipe THREADED;

/* Large enough for the other operations to wake them too. */
extern const Recipe LARGE;

typedef struct {
    /* [batch, channels, height, width], row-major and channels-last, and [batch * height * width, channels]. */
    ac_tensor image, image_last, rows;
    /* The weights, which are frozen but not yet packed. */
    ac_tensor filter, depthwise, matrix, vector;
} Operands;

Operands make_operands(Recipe recipe);
void free_operands(Operands *operands);

enum { STEPS = 25 };

/* Calls one operation. */
ac_status run_step(int step, const Operands *operands, ac_tensor *out);

/* Of a dense tensor's dtype and bytes. */
uint64_t digest(const ac_tensor *tensor);

/* Runs every step, and returns a digest of the results. */
uint64_t run_steps(const Operands *operands);

/* The same, on new operands of the recipe THREADED. */
uint64_t run_workload(void);

#endif
