#include "fence.h"

#include <sys/mman.h>
#include <unistd.h>

size_t dtype_size(ac_dtype dtype) { return dtype == AC_F64 ? 8 : dtype == AC_F32 ? 4 : 2; }

size_t byte_count(const ac_tensor *tensor) {
    size_t bytes = dtype_size(tensor->dtype);
    for (int32_t d = 0; d < tensor->ndim; d++)
        bytes *= (size_t)tensor->shape[d];
    return bytes;
}

static size_t page_size(void) { return (size_t)sysconf(_SC_PAGESIZE); }

static char *first_page(const ac_tensor *tensor) {
    return (char *)tensor->data - (uintptr_t)tensor->data % page_size();
}

static size_t page_bytes(const ac_tensor *tensor) {
    return (byte_count(tensor) + page_size() - 1) / page_size() * page_size();
}

ac_tensor fenced(ac_dtype dtype, Shape shape, Fence fence) {
    ac_tensor tensor = wrap(&fence, dtype, shape);
    size_t page = page_size(), bytes = page_bytes(&tensor);
    char *start = mmap(NULL, bytes + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(start != MAP_FAILED);
    CHECK(mprotect(start + page, bytes, PROT_READ | PROT_WRITE) == 0);
    madvise(start + page, bytes, MADV_HUGEPAGE); /* spares the largest tensors most of their page faults */
    tensor.data = start + page + (fence == FENCE_AFTER ? bytes - byte_count(&tensor) : 0);
    return tensor;
}

void make_read_only(const ac_tensor *tensor) {
    CHECK(mprotect(first_page(tensor), page_bytes(tensor), PROT_READ) == 0);
}

void unmap(ac_tensor *tensor) {
    char *start = first_page(tensor) - page_size();
    size_t bytes = page_bytes(tensor) + 2 * page_size();
    ac_tensor_free(tensor);
    CHECK(munmap(start, bytes) == 0);
}
