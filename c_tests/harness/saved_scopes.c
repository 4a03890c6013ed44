/* Saving a scope and entering it again. ../interface/wrapper.cpp carries one to another thread. */
#include "check.h"

static void check_current(int32_t depth, ac_dtype dtype, ac_policy softmax) {
    ac_policy policy;
    CHECK(ac_autocast_depth() == depth && ac_autocast_dtype() == dtype);
    CHECK_OK(ac_autocast_get_policy(AC_OP_SOFTMAX, &policy));
    CHECK(policy == softmax);
}

int main(void) {
    ac_scope none, custom, garbage;
    CHECK_OK(ac_autocast_save(&none));
    CHECK_OK(ac_autocast_enter(AC_F16));
    CHECK_OK(ac_autocast_set_policy(AC_OP_SOFTMAX, AC_POLICY_FP32));
    CHECK_OK(ac_autocast_save(&custom));
    CHECK_OK(ac_autocast_exit());
    check_current(0, AC_DTYPE_NONE, AC_POLICY_FALLTHROUGH);

    CHECK_OK(ac_autocast_enter_saved(&custom));
    check_current(1, AC_F16, AC_POLICY_FP32);
    CHECK_OK(ac_autocast_enter_saved(&none));
    check_current(2, AC_DTYPE_NONE, AC_POLICY_FALLTHROUGH);
    CHECK_OK(ac_autocast_exit());

    memset(&garbage, 0xa5, sizeof garbage);
    CHECK_REFUSED(ac_autocast_enter_saved(&garbage), AC_ERR_ARGUMENT, "scope");
    CHECK_REFUSED(ac_autocast_enter_saved(NULL), AC_ERR_ARGUMENT, "NULL");
    CHECK_REFUSED(ac_autocast_save(NULL), AC_ERR_ARGUMENT, "NULL");
    check_current(1, AC_F16, AC_POLICY_FP32);
    CHECK_OK(ac_autocast_exit());
    return 0;
}
