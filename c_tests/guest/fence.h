/* Memory between two pages that cannot be touched. */
#ifndef AUTOCAST_TESTS_FENCE_H
#define AUTOCAST_TESTS_FENCE_H

#include "harness/tensors.h"

/* Which end of a tensor touches a guard page. */
typedef enum { FENCE_AFTER, FENCE_BEFORE } Fence;

size_t dtype_size(ac_dtype dtype);

/* The bytes of a dense tensor. */
size_t byte_count(const ac_tensor *tensor);

/* A row-major tensor of zeros. Its pages take no memory until they are written. */
ac_tensor fenced(ac_dtype dtype, Shape shape, Fence fence);

void make_read_only(const ac_tensor *tensor);

/* Frees a dense tensor from `fenced`, and unmaps its memory. */
void unmap(ac_tensor *tensor);

#endif
