/* Tensors in and out through DLPack. */
#include "tensors.h"

/* The layout and numbers of DLPack 1, with its nested structs written flat. */
typedef struct DLManagedTensorVersioned {
    uint32_t major, minor;
    void *context;
    void (*deleter)(struct DLManagedTensorVersioned *);
    uint64_t flags;
    void *data;
    int32_t device_type, device_id, ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} Managed;

enum { DEVICE_CPU = 1, DEVICE_CUDA = 2, CODE_INT = 0, CODE_FLOAT = 2, CODE_BFLOAT = 4, FLAG_READ_ONLY = 1 };

static int deletions;

static void count_deletion(Managed *managed) { ++*(int *)managed->context; }

/* [[1, 2], [3, 4]] in f32, at an offset and with null strides. */
static Managed produce(void) {
    static float data[] = {0, 1, 2, 3, 4};
    static int64_t shape[] = {2, 2};
    deletions = 0;
    return (Managed){.major = 1,
                     .context = &deletions,
                     .deleter = count_deletion,
                     .data = data,
                     .device_type = DEVICE_CPU,
                     .ndim = 2,
                     .code = CODE_FLOAT,
                     .bits = 32,
                     .lanes = 1,
                     .shape = shape,
                     .byte_offset = sizeof(float)};
}

static void importing(void) {
    Managed source = produce();
    ac_tensor t = {0};
    CHECK_OK(ac_tensor_from_dlpack(&source, &t));
    CHECK(t.data == (float *)source.data + 1 && deletions == 0);
    CHECK_TENSOR(&t, AC_F32, SHAPE(2, 2), VALUES(1, 2, 3, 4));
    ac_tensor view = t;
    ac_tensor_free(&t);
    ac_tensor_free(&view);
    CHECK(deletions == 1);

    source.strides = (int64_t[]){1, 2};
    source.deleter = NULL;
    CHECK_OK(ac_tensor_from_dlpack(&source, &t));
    CHECK_TENSOR(&t, AC_F32, SHAPE(2, 2), VALUES(1, 3, 2, 4));
    ac_tensor_free(&t);
}

static void read_only_stays_read_only(void) {
    Managed source = produce(), *exported = NULL;
    ac_tensor t = {0};
    source.flags = FLAG_READ_ONLY;
    CHECK_OK(ac_tensor_from_dlpack(&source, &t));
    CHECK_REFUSED(ac_add(&t, &t, &t), AC_ERR_ARGUMENT, "read-only");
    CHECK_OK(ac_tensor_to_dlpack(&t, &exported));
    CHECK(exported->flags & FLAG_READ_ONLY);
    ac_tensor_free(&t);
    CHECK(deletions == 0);
    exported->deleter(exported);
    CHECK(deletions == 1);
}

static void refuses_source(Managed source, ac_status status, const char *cause) {
    ac_tensor t = {0};
    CHECK_REFUSED(ac_tensor_from_dlpack(&source, &t), status, cause);
    CHECK(t.handle == 0 && deletions == 0);
}

static void refusals(void) {
    Managed on_a_gpu = produce(), integers = produce(), from_the_future = produce(), *exported = NULL;
    ac_tensor t = {0};
    on_a_gpu.device_type = DEVICE_CUDA;
    integers.code = CODE_INT;
    from_the_future.major = 2;
    refuses_source(on_a_gpu, AC_ERR_ARGUMENT, "CUDA device");
    refuses_source(integers, AC_ERR_DTYPE, "dtype int32");
    refuses_source(from_the_future, AC_ERR_ARGUMENT, "version");
    CHECK_REFUSED(ac_tensor_from_dlpack(NULL, &t), AC_ERR_ARGUMENT, "source");
    CHECK_REFUSED(ac_tensor_to_dlpack(NULL, &exported), AC_ERR_ARGUMENT, "tensor");
}

static void an_export_outlives_its_tensor(void) {
    ac_tensor t = cast(F32(SHAPE(2, 3), 1, 2, 3, 4, 5, 6), AC_BF16);
    Managed *exported = NULL;
    CHECK_OK(ac_tensor_slice(&t, 1, 1, 3, 1));
    CHECK_OK(ac_tensor_to_dlpack(&t, &exported));
    CHECK(exported->major == 1 && exported->flags == 0 && exported->device_type == DEVICE_CPU);
    CHECK(exported->code == CODE_BFLOAT && exported->bits == 16 && exported->lanes == 1);
    CHECK(exported->ndim == 2 && exported->shape[1] == 2 && exported->strides[0] == 3 && exported->strides[1] == 1);
    CHECK((char *)exported->data + exported->byte_offset == t.data);

    /* A new result may reuse the memory of the one that it replaces, but not while that is shared. */
    CHECK_OK(ac_add(&t, &t, &t));
    ac_tensor_free(&t);
    CHECK_OK(ac_tensor_from_dlpack(exported, &t));
    CHECK_TENSOR(&t, AC_BF16, SHAPE(2, 2), VALUES(2, 3, 5, 6));
    ac_tensor_free(&t);
}

int main(void) {
    importing();
    read_only_stays_read_only();
    refusals();
    an_export_outlives_its_tensor();
    return 0;
}
