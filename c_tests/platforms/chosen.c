/* chosen NAME: fails unless the library uses the kernels of that name, both by its own word and by their results. */
#include "check.h"

/* A weight much smaller than this is not worth AMX's tiles. */
enum { SIDE = 32 };

/* The bf16 instructions read a subnormal as zero, and fused multiply-adds do not. */
static int product_flushes_subnormals(void) {
    uint16_t subnormal[SIDE] = {0x0040}, huge[SIDE * SIDE] = {0x7f00}; /* 2^-127 and 2^127 */
    float product[SIDE] = {-1};
    ac_tensor a, b, out;
    CHECK_OK(ac_tensor_wrap(subnormal, AC_BF16, 2, (int64_t[]){1, SIDE}, NULL, &a));
    CHECK_OK(ac_tensor_wrap(huge, AC_BF16, 2, (int64_t[]){SIDE, SIDE}, NULL, &b));
    CHECK_OK(ac_tensor_wrap(product, AC_F32, 2, (int64_t[]){1, SIDE}, NULL, &out));
    CHECK_OK(ac_tensor_freeze(&b));
    CHECK_OK(ac_matmul(&a, &b, &out));
    ac_tensor_free(&b);
    CHECK(product[0] == 0 || product[0] == 1);
    return product[0] == 0;
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    const char *name = argv[1];
    const int flushes = product_flushes_subnormals();
    if (strcmp(ac_isa_name(), name) != 0)
        FAIL("the kernels in use are %s, not %s", ac_isa_name(), name);
    CHECK(flushes == (strstr(name, "bf16") || strcmp(name, "amx") == 0));
    return 0;
}
