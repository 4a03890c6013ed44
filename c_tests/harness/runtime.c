/* The version, the kernels' name, the thread count and the last error. */
#include "check.h"

static void last_error(void) {
    CHECK(ac_last_error() != NULL);
    CHECK_STATUS(ac_autocast_exit(), AC_ERR_SCOPE);
    const char *message = ac_last_error();
    CHECK_OK(ac_set_num_threads(0));
    CHECK(strstr(message, "ac_autocast_exit") && strcmp(message, ac_last_error()) == 0);
}

static void names(void) {
    char isa[32];
    snprintf(isa, sizeof isa, " %s ", ac_isa_name());
    CHECK(strstr(" portable avx2 avx512 avx512bf16 amx neon neonbf16 ", isa));
    CHECK(strcmp(ac_version(), MANIFEST_VERSION) == 0);
}

static void thread_count(void) {
    int32_t initial = ac_get_num_threads();
    CHECK(initial >= 1);
    CHECK_OK(ac_set_num_threads(3));
    CHECK_REFUSED(ac_set_num_threads(-1), AC_ERR_ARGUMENT, "-1");
    CHECK(ac_get_num_threads() == 3);
    CHECK_OK(ac_set_num_threads(0));
    CHECK(ac_get_num_threads() == initial);
}

int main(void) {
    last_error();
    names();
    thread_count();
    return 0;
}
