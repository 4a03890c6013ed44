/* On a CPU with AMX: the library asks Linux for the tiles when a bf16 product first needs them and never again, and
   after a refusal gives the results of avx512. This process intercepts its own requests to count and refuse them. */
#define _GNU_SOURCE
#include "../../scripts/emulate/amx_request.h"
#include "samples.h"

#include <errno.h>
#include <signal.h>
#include <ucontext.h>

static volatile sig_atomic_t requests;

static void refuse(int signal, siginfo_t *info, void *context) {
    (void)signal;
    (void)info;
    requests++;
    ((ucontext_t *)context)->uc_mcontext.gregs[REG_RAX] = -EPERM;
}

/* The sums are left in f32, where another order of summation shows. */
static void multiply(ac_dtype dtype, const ac_tensor *a, const ac_tensor *b, ac_tensor *sums) {
    CHECK_OK(ac_autocast_enter(dtype));
    CHECK_OK(ac_matmul(a, b, sums));
    CHECK_OK(ac_autocast_exit());
}

/* Each of the ways that a product can take decides for itself whether to look for the tiles. */
static void multiply_without_tiles(int64_t rows, int64_t cols) {
    ac_tensor a = SAMPLE(ORDINARY, AC_BF16, rows, 100), b = SAMPLE(ORDINARY, AC_BF16, 100, cols);
    ac_tensor sums = SAMPLE(ORDINARY, AC_F32, rows, cols);
    multiply(AC_F32, &a, &b, &sums);
    multiply(AC_F16, &a, &b, &sums);
    CHECK(requests == 0);
}

int main(void) {
    CHECK(sigaction(SIGSYS, &(struct sigaction){.sa_sigaction = refuse, .sa_flags = SA_SIGINFO}, NULL) == 0);
    CHECK(answer_amx_requests(SECCOMP_RET_TRAP) == 0);
    ac_tensor a = SAMPLE(ORDINARY, AC_BF16, 40, 100), b = SAMPLE(ORDINARY, AC_BF16, 100, 50), out = {0};
    ac_tensor expected = SAMPLE(ORDINARY, AC_F32, 40, 50), found = SAMPLE(ORDINARY, AC_F32, 40, 50);
    CHECK_OK(ac_tensor_freeze(&b));

    CHECK_OK(ac_relu(&a, &out));
    multiply(AC_F32, &a, &b, &found);
    multiply(AC_F16, &a, &b, &found);
    for (int64_t rows = 1; rows <= 16; rows *= 4) {
        multiply_without_tiles(rows, 16);
        multiply_without_tiles(rows, 200);
        multiply_without_tiles(rows, 700);
    }
    CHECK_OK(ac_set_reproducible(1));
    multiply(AC_BF16, &a, &b, &expected);
    CHECK_OK(ac_set_reproducible(0));
    CHECK(strcmp(ac_isa_name(), "amx") == 0);
    CHECK(requests == 0);

    for (int round = 0; round < 2; round++) {
        memset(found.data, 0, bytes_of(&found));
        multiply(AC_BF16, &a, &b, &found);
        CHECK(requests == 1);
        CHECK(memcmp(found.data, expected.data, bytes_of(&found)) == 0);
        CHECK(strcmp(ac_isa_name(), "avx512") == 0);
    }
    return 0;
}
