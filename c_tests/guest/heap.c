#include "heap.h"

#include <errno.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
void *__libc_memalign(size_t alignment, size_t size);
void __libc_free(void *block);

static atomic_size_t in_use, most_bytes = SIZE_MAX, first_refused;
static atomic_llong grants_left = INT64_MAX;

size_t heap_in_use(void) { return in_use; }

void heap_limit_count(size_t count) { grants_left = (long long)count; }

void heap_limit_bytes(size_t bytes) { most_bytes = bytes; }

size_t heap_lift_limits(void) {
    most_bytes = SIZE_MAX;
    grants_left = INT64_MAX;
    return atomic_exchange(&first_refused, 0);
}

static bool grant(size_t size) {
    size_t wanted = in_use + size;
    if (grants_left-- > 0 && wanted <= most_bytes)
        return true;
    atomic_compare_exchange_strong(&first_refused, &(size_t){0}, wanted);
    errno = ENOMEM;
    return false;
}

static void *counted(void *block) {
    in_use += malloc_usable_size(block);
    return block;
}

void *malloc(size_t size) { return grant(size) ? counted(__libc_malloc(size)) : NULL; }

void *calloc(size_t count, size_t size) { return grant(count * size) ? counted(__libc_calloc(count, size)) : NULL; }

void *realloc(void *block, size_t size) {
    size_t old = malloc_usable_size(block);
    void *moved = grant(size) ? counted(__libc_realloc(block, size)) : NULL;
    in_use -= moved ? old : 0;
    return moved;
}

int posix_memalign(void **block, size_t alignment, size_t size) {
    *block = grant(size) ? counted(__libc_memalign(alignment, size)) : NULL;
    return *block ? 0 : ENOMEM;
}

void free(void *block) {
    in_use -= malloc_usable_size(block);
    __libc_free(block);
}
