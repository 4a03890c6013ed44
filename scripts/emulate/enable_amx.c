/* A kernel module for the Bochs guest alone, which turns on the tile registers that its kernel was told to ignore. */
#include <linux/module.h>

#define TILE_STATE (3u << 17)

static int __init enable_amx(void) {
    u32 low, high;
    asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    asm volatile("xsetbv" : : "a"(low | TILE_STATE), "d"(high), "c"(0));
    return 0;
}

module_init(enable_amx);
MODULE_LICENSE("Dual MIT/GPL");
