#include <autocast.h>
#include <stdio.h>

int main(void) {
    float x_data[] = {1, 2, -3, -4}, w_data[] = {1, 0, 1, 2}, slope_data[] = {0.25f, 0.5f}, r[4];
    ac_tensor x, w, slope, result, y = {0}; /* the library fills a zeroed output */
    ac_tensor_wrap(x_data, AC_F32, 2, (int64_t[]){2, 2}, NULL, &x);
    ac_tensor_wrap(w_data, AC_F32, 2, (int64_t[]){2, 2}, NULL, &w);
    ac_tensor_wrap(slope_data, AC_F32, 1, (int64_t[]){2}, NULL, &slope);
    ac_tensor_wrap(r, AC_F32, 2, (int64_t[]){2, 2}, NULL, &result);

    ac_autocast_enter(AC_BF16);
    /* The product comes out in bf16, and the scope casts the f32 slope to match it. A cast reads it out. */
    if (ac_matmul(&x, &w, &y) || ac_prelu(&y, &slope, &y) || ac_cast(&y, AC_F32, &result)) {
        fprintf(stderr, "%s\n", ac_last_error());
        return 1;
    }
    ac_autocast_exit();

    printf("%s: %g %g %g %g\n", y.dtype == AC_BF16 ? "bf16" : "f32", r[0], r[1], r[2], r[3]); /* bf16: 3 4 -1.75 -4 */
    ac_tensor_free(&y);
}
