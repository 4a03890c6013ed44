/* Writes a small .safetensors file for the C and C++ tests. */
#ifndef AUTOCAST_TESTS_SAFETENSORS_H
#define AUTOCAST_TESTS_SAFETENSORS_H

#include "check.h"

/* Writes "bias" (bf16 [2]: 1, -2), "empty" (f32 [0]), "steps" (an i64) and "weight" (f32 [2, 2]: 1 to 4), all at odd
 * offsets, and leaves out the last `missing` bytes. Both supported architectures are little-endian, as the format is.
 */
static inline void write_safetensors(const char *path, size_t missing) {
    static const char header[] = "{\"__metadata__\":{\"format\":\"pt\"},"
                                 "\"steps\":{\"dtype\":\"I64\",\"shape\":[],\"data_offsets\":[0,8]},"
                                 "\"empty\":{\"dtype\":\"F32\",\"shape\":[0],\"data_offsets\":[8,8]},"
                                 "\"bias\":{\"dtype\":\"BF16\",\"shape\":[2],\"data_offsets\":[8,12]},"
                                 "\"weight\":{\"dtype\":\"F32\",\"shape\":[2,2],\"data_offsets\":[12,28]}} ";
    const uint64_t length = strlen(header) - (strlen(header) + 1) % 2, steps = 1000;
    const uint16_t bias[] = {0x3f80, 0xc000};
    const float weight[] = {1, 2, 3, 4};
    FILE *file = fopen(path, "wb");
    CHECK(file != NULL);
    CHECK(fwrite(&length, sizeof length, 1, file) && fwrite(header, (size_t)length, 1, file));
    CHECK(fwrite(&steps, sizeof steps, 1, file) && fwrite(bias, sizeof bias, 1, file));
    CHECK(fwrite(weight, sizeof weight - missing, 1, file));
    CHECK(fclose(file) == 0);
}

#endif
