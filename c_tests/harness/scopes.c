/* Scopes, the two tables and the five policies. */
#include "tensors.h"

static ac_policy policy_of(ac_op op) {
    ac_policy policy = -1;
    CHECK_OK(ac_autocast_get_policy(op, &policy));
    return policy;
}

static void with_no_scope(void) {
    ac_policy policy;
    CHECK(ac_autocast_dtype() == AC_DTYPE_NONE);
    CHECK(policy_of(AC_OP_PRELU) == AC_POLICY_LOWER_PRECISION);
    CHECK_REFUSED(ac_autocast_exit(), AC_ERR_SCOPE, "scope");
    CHECK_REFUSED(ac_autocast_set_policy(AC_OP_PRELU, AC_POLICY_FP32), AC_ERR_SCOPE, "scope");
    CHECK_REFUSED(ac_autocast_use_table(AC_TABLE_CUDA), AC_ERR_SCOPE, "scope");
    CHECK_REFUSED(ac_autocast_enter(AC_F64), AC_ERR_ARGUMENT, "dtype");
    CHECK_REFUSED(ac_autocast_get_policy(99, &policy), AC_ERR_ARGUMENT, "99");
    CHECK_REFUSED(ac_autocast_get_policy(AC_OP_PRELU, NULL), AC_ERR_ARGUMENT, "NULL");
}

static void nesting(void) {
    const ac_dtype dtypes[] = {AC_BF16, AC_DTYPE_NONE, AC_F16, AC_F32};
    for (int depth = 0; depth < 64; depth++)
        CHECK_OK(ac_autocast_enter(dtypes[depth % 4]));
    CHECK_REFUSED(ac_autocast_enter(AC_BF16), AC_ERR_SCOPE, "64");
    for (int depth = 63; depth >= 0; depth--) {
        CHECK(ac_autocast_dtype() == dtypes[depth % 4]);
        CHECK_OK(ac_autocast_exit());
    }
    CHECK(ac_autocast_dtype() == AC_DTYPE_NONE);
}

static void overrides_end_with_their_scope(void) {
    CHECK_OK(ac_autocast_enter(AC_BF16));
    CHECK_OK(ac_autocast_set_policy(AC_OP_MATMUL, AC_POLICY_FP32));
    CHECK_REFUSED(ac_autocast_set_policy(AC_OP_MATMUL, 99), AC_ERR_ARGUMENT, "99");
    CHECK_REFUSED(ac_autocast_use_table(99), AC_ERR_ARGUMENT, "99");

    CHECK_OK(ac_autocast_enter(AC_F16));
    CHECK(policy_of(AC_OP_MATMUL) == AC_POLICY_FP32);
    CHECK(policy_of(AC_OP_SOFTMAX) == AC_POLICY_FALLTHROUGH && policy_of(AC_OP_CAT) == AC_POLICY_PROMOTE);
    CHECK_OK(ac_autocast_use_table(AC_TABLE_CUDA));
    CHECK(policy_of(AC_OP_MATMUL) == AC_POLICY_LOWER_PRECISION);
    CHECK(policy_of(AC_OP_SOFTMAX) == AC_POLICY_FP32 && policy_of(AC_OP_CAT) == AC_POLICY_FALLTHROUGH);
    CHECK_OK(ac_autocast_exit());

    CHECK(policy_of(AC_OP_MATMUL) == AC_POLICY_FP32 && policy_of(AC_OP_SOFTMAX) == AC_POLICY_FALLTHROUGH);
    CHECK_OK(ac_autocast_exit());
    CHECK(policy_of(AC_OP_MATMUL) == AC_POLICY_LOWER_PRECISION);
}

/* An f16 input meets a bf16 weight in a bf16 scope. 257 is exact in f16, and rounds to 256 in bf16. */
static void each_policy(void) {
    const struct {
        ac_policy policy;
        ac_dtype dtype;
        double value;
    } cases[] = {{AC_POLICY_LOWER_PRECISION, AC_BF16, -128},
                 {AC_POLICY_FP32, AC_F32, -128.5},
                 {AC_POLICY_PROMOTE, AC_F32, -128.5},
                 {AC_POLICY_FOLLOW_INPUT, AC_F16, -128.5}};
    ac_tensor x = cast(F32(SHAPE(1), -257), AC_F16), w = cast(F32(SHAPE(1), 0.5f), AC_BF16), y = {0};
    CHECK_OK(ac_autocast_enter(AC_BF16));
    for (size_t i = 0; i < COUNT(cases); i++) {
        CHECK_OK(ac_autocast_set_policy(AC_OP_PRELU, cases[i].policy));
        CHECK_OK(ac_prelu(&x, &w, &y));
        CHECK_TENSOR(&y, cases[i].dtype, SHAPE(1), VALUES(cases[i].value));
    }
    CHECK_OK(ac_autocast_set_policy(AC_OP_PRELU, AC_POLICY_PROMOTE));
    CHECK_OK(ac_prelu(&w, &w, &y));
    CHECK_TENSOR(&y, AC_BF16, SHAPE(1), VALUES(0.5));
    CHECK_OK(ac_autocast_set_policy(AC_OP_PRELU, AC_POLICY_FALLTHROUGH));
    CHECK_REFUSED(ac_prelu(&x, &w, &y), AC_ERR_DTYPE, "bf16");
    CHECK_OK(ac_autocast_exit());
    ac_tensor_free(&x);
    ac_tensor_free(&w);
    ac_tensor_free(&y);
}

int main(void) {
    with_no_scope();
    nesting();
    overrides_end_with_their_scope();
    each_policy();
    return 0;
}
