/* A caller that flushes subnormals, rounds another way or traps gets the specified results, and keeps its mode. */
#include "workload.h"

#include <fenv.h>
#include <float.h>

#ifdef __x86_64__
#include <xmmintrin.h>

static const uint64_t FLUSH = 0x8040;
static uint64_t control_bits(void) { return _mm_getcsr() & ~0x3fu; }
static void set_control_bits(uint64_t bits) { _mm_setcsr((unsigned)bits); }
#else
static const uint64_t FLUSH = 1 << 24 | 1 << 19;
static uint64_t control_bits(void) {
    uint64_t bits;
    __asm__ volatile("mrs %0, fpcr" : "=r"(bits));
    return bits;
}
static void set_control_bits(uint64_t bits) { __asm__ volatile("msr fpcr, %0" : : "r"(bits)); }
#endif

static uint32_t result_bits(ac_status (*operation)(const ac_tensor *, const ac_tensor *, ac_tensor *), float a,
                            float b) {
    uint32_t bits;
    ac_tensor left = F32(SHAPE(1), a), right = F32(SHAPE(1), b), out = wrap(&bits, AC_F32, SHAPE(1));
    CHECK_OK(operation(&left, &right, &out));
    return bits;
}

static uint64_t compute(void) {
    CHECK(result_bits(ac_mul, FLT_MIN, 0.5f) == 0x00400000 && result_bits(ac_mul, 0x1p-127f, 2) == 0x00800000);
    CHECK(result_bits(ac_add, 1, 0x1p-25f) == 0x3f800000 && result_bits(ac_add, 1, 0x3p-25f) == 0x3f800001);
    CHECK(result_bits(ac_mul, FLT_MAX, 2) == 0x7f800000);
    CHECK_STATUS(ac_relu(NULL, NULL), AC_ERR_ARGUMENT);

    Recipe subnormal = THREADED;
    subnormal.scale = 2 * FLT_MIN;
    Operands operands = make_operands(subnormal);
    uint64_t result = run_steps(&operands) + run_workload();
    free_operands(&operands);
    return result;
}

static uint64_t compute_in_mode(int rounding, uint64_t flush, int traps) {
    CHECK(fesetround(rounding) == 0);
    set_control_bits(control_bits() | flush);
    feclearexcept(FE_ALL_EXCEPT);
#ifdef __GLIBC__
    feenableexcept(traps); /* most Arm CPUs cannot trap */
#else
    (void)traps;
#endif
    uint64_t bits = control_bits(), result = compute();
    CHECK(control_bits() == bits && fegetround() == rounding);
    CHECK(fesetenv(FE_DFL_ENV) == 0);
    return result;
}

int main(void) {
    /* The workers start now, and inherit this mode. */
    CHECK_OK(ac_set_num_threads(4));
    uint64_t expected = compute_in_mode(FE_UPWARD, FLUSH, FE_ALL_EXCEPT);
    CHECK(compute_in_mode(FE_TONEAREST, FLUSH, 0) == expected);
    CHECK(compute_in_mode(FE_DOWNWARD, 0, 0) == expected);
    CHECK(compute_in_mode(FE_TOWARDZERO, 0, 0) == expected);
    CHECK_OK(ac_set_num_threads(1));
    CHECK(compute_in_mode(FE_TONEAREST, 0, 0) == expected);
    return 0;
}
