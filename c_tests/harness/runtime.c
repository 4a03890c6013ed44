/* The version, the kernels' name, the thread count and the last error. */
#include "check.h"

static void last_error(void) {
    CHECK(ac_last_error() != NULL);
    CHECK_STATUS(ac_autocast_exit(), AC_ERR_SCOPE);
    const char *message = ac_last_error();
    CHECK_OK(ac_set_num_threads(0));
    CHECK(strstr(message, "ac_autocast_exit") && strcmp(message, ac_last_error()) == 0);
}

static int isa_is_one_of(const char *spaced_names) {
    char isa[32];
    snprintf(isa, sizeof isa, " %s ", ac_isa_name());
    return strstr(spaced_names, isa) != NULL;
}

static void names(void) {
    CHECK(isa_is_one_of(" portable avx2 avx512 avx512bf16 amx neon neonbf16 "));
    CHECK(strcmp(ac_version(), MANIFEST_VERSION) == 0);
}

static void reproducible_kernels(void) {
    char usual[32];
    snprintf(usual, sizeof usual, "%s", ac_isa_name());
    ac_status status = ac_set_reproducible(1);
    if (status == AC_OK)
        CHECK(isa_is_one_of(" avx2 avx512 neon "));
    else /* an x86-64 CPU without AVX2 has no such kernels */
        CHECK(status == AC_ERR_ARGUMENT && isa_is_one_of(" portable "));
    CHECK_OK(ac_set_reproducible(0));
    CHECK(strcmp(ac_isa_name(), usual) == 0);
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
    reproducible_kernels();
    thread_count();
    return 0;
}
