/* The library's first calls come when there is no memory at all, or very little. */
#include "harness/tensors.h"
#include "heap.h"
#include "host.h"

#include <sys/mman.h>
#include <unistd.h>

/* Shared with the children: the bytes that the next is given, or 0 after one that was refused nothing. */
static size_t *limit;
static char path[] = "first_call-XXXXXX";

/* Makes a call again without the limit if it fails, which may only be for lack of memory. */
#define CHECK_OK_OR_NO_MEMORY(call)                                                                                    \
    do {                                                                                                               \
        ac_status status = (call);                                                                                     \
        if (status != AC_OK) {                                                                                         \
            needed = heap_lift_limits();                                                                               \
            CHECK_STATUS(status, AC_ERR_MEMORY);                                                                       \
            CHECK_OK(call);                                                                                            \
        }                                                                                                              \
    } while (0)

static void trial(void) {
    size_t in_use = heap_in_use(), needed = 0;
    ac_tensor made, weight, lent = {.data = (float[]){3}, .dtype = AC_F32}, imported, out = {0};
    ac_weights file;
    struct DLManagedTensorVersioned *shared;
    heap_limit_bytes(in_use + *limit - 1);
    CHECK(ac_get_num_threads() >= 1 && ac_isa_name()[0] && ac_version()[0] && !ac_last_error()[0]);
    CHECK_OK(ac_set_num_threads(0));
    CHECK_OK(ac_autocast_enter(AC_BF16));
    CHECK_OK_OR_NO_MEMORY(ac_tensor_freeze(&lent));
    CHECK_OK_OR_NO_MEMORY(ac_tensor_alloc(AC_F32, 1, (int64_t[]){100}, &made));
    CHECK_OK_OR_NO_MEMORY(ac_tensor_to_dlpack(&lent, &shared));
    CHECK_OK_OR_NO_MEMORY(ac_tensor_from_dlpack(shared, &imported));
    CHECK_OK_OR_NO_MEMORY(ac_weights_open(path, &file));
    CHECK_OK_OR_NO_MEMORY(ac_weights_get(file, "w", &weight));
    CHECK_OK_OR_NO_MEMORY(ac_mul(&weight, &imported, &out));
    needed += heap_lift_limits();
    CHECK_TENSOR(&out, AC_F32, SHAPE(1), VALUES(6));
    *limit = needed ? needed - in_use + 1 : 0;
}

static void sweep(void) {
    for (*limit = 1; *limit > 0;)
        in_child(trial);
}

static void write_weights(void) {
    const char header[] = "{\"w\":{\"dtype\":\"F32\",\"shape\":[1],\"data_offsets\":[0,4]}}";
    FILE *file = fdopen(mkstemp(path), "wb");
    CHECK(file && fwrite(&(uint64_t){sizeof header - 1}, 8, 1, file) == 1 && fputs(header, file) >= 0);
    CHECK(fwrite(&(float){2}, 4, 1, file) == 1 && fclose(file) == 0);
}

int main(void) {
    limit = mmap(NULL, sizeof *limit, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(limit != MAP_FAILED && unsetenv("AC_NUM_THREADS") == 0 && unsetenv("OMP_NUM_THREADS") == 0);
    write_weights();
    sweep();
    CHECK(setenv("AC_NUM_THREADS", "2", 1) == 0 && setenv("AC_ISA", "unknown", 1) == 0);
    sweep();
    CHECK(unlink(path) == 0);
    return 0;
}
