/* Stands in for glibc's malloc and its relatives in the whole process, to count memory and to refuse it. */
#ifndef AUTOCAST_TESTS_HEAP_H
#define AUTOCAST_TESTS_HEAP_H

#include <stddef.h>

size_t heap_in_use(void);

/* Grants `count` more allocations, and refuses all after them. */
void heap_limit_count(size_t count);

/* Refuses any allocation that would bring the bytes in use above `bytes`. */
void heap_limit_bytes(size_t bytes);

/* Ends both limits. Returns the bytes in use that the first refusal prevented, or 0 if there was none. */
size_t heap_lift_limits(void);

#endif
