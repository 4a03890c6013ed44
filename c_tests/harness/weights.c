/* Reading .safetensors files. */
#include "safetensors.h"
#include "tensors.h"

static const char PATH[] = "harness.safetensors";

static void listing(ac_weights weights) {
    const char *const expected[] = {"bias", "empty", "steps", "weight"}, *name;
    size_t count = 0;
    CHECK_OK(ac_weights_count(weights, &count));
    CHECK(count == COUNT(expected));
    for (size_t i = 0; i < count; i++) {
        CHECK_OK(ac_weights_name(weights, i, &name));
        CHECK(strcmp(name, expected[i]) == 0);
    }
    CHECK_REFUSED(ac_weights_name(weights, count, &name), AC_ERR_ARGUMENT, "index");
}

static void getting_and_closing(ac_weights weights) {
    ac_tensor x = F32(SHAPE(2), 1, 10), weight = {0}, bias = {0}, empty = {0}, y = {0};
    size_t count;
    CHECK_OK(ac_weights_get(weights, "weight", &weight));
    CHECK_OK(ac_weights_get(weights, "bias", &bias));
    CHECK_OK(ac_weights_get(weights, "empty", &empty));
    CHECK(empty.ndim == 1 && empty.shape[0] == 0);
    CHECK_REFUSED(ac_weights_get(weights, "wieght", &y), AC_ERR_ARGUMENT, "wieght");
    CHECK_REFUSED(ac_weights_get(weights, "steps", &y), AC_ERR_DTYPE, "I64");
    CHECK_REFUSED(ac_weights_get(weights, NULL, &y), AC_ERR_ARGUMENT, "name");

    ac_weights_close(weights);
    ac_weights_close(weights);
    ac_weights_close(0);
    CHECK_REFUSED(ac_weights_count(weights, &count), AC_ERR_ARGUMENT, "closed");

    /* The tensors keep the mapping. */
    CHECK_TENSOR(&weight, AC_F32, SHAPE(2, 2), VALUES(1, 2, 3, 4));
    CHECK_TENSOR(&bias, AC_BF16, SHAPE(2), VALUES(1, -2));
    CHECK_OK(ac_autocast_enter(AC_BF16));
    CHECK_OK(ac_linear(&x, &weight, &bias, &y));
    CHECK_TENSOR(&y, AC_BF16, SHAPE(2), VALUES(22, 41));
    CHECK_OK(ac_autocast_exit());
    CHECK_REFUSED(ac_relu(&weight, &weight), AC_ERR_ARGUMENT, "frozen");
    ac_tensor_free(&weight);
    ac_tensor_free(&bias);
    ac_tensor_free(&empty);
    ac_tensor_free(&y);
}

static void refuses_file(const char *content, const char *diagnosis) {
    ac_weights weights = 0;
    FILE *file = fopen(PATH, "wb");
    CHECK(file && fputs(content, file) >= 0 && fclose(file) == 0);
    CHECK_REFUSED(ac_weights_open(PATH, &weights), AC_ERR_IO, diagnosis);
    CHECK(weights == 0);
}

static void bad_files(void) {
    ac_weights weights = 0;
    write_safetensors(PATH, 3);
    CHECK_REFUSED(ac_weights_open(PATH, &weights), AC_ERR_IO, "truncated");
    refuses_file("version https://git-lfs.github.com/spec/v1\noid sha256:0123\nsize 90868376\n", "Git LFS");
    refuses_file("PK\x03\x04 how a checkpoint from torch.save begins", "pickle");
    refuses_file("", PATH);
    CHECK(remove(PATH) == 0);
    CHECK_REFUSED(ac_weights_open(PATH, &weights), AC_ERR_IO, PATH);
    CHECK_REFUSED(ac_weights_open(NULL, &weights), AC_ERR_ARGUMENT, "path");
}

int main(void) {
    ac_weights weights = 0;
    write_safetensors(PATH, 0);
    CHECK_OK(ac_weights_open(PATH, &weights));
    listing(weights);
    getting_and_closing(weights);
    bad_files();
    return 0;
}
