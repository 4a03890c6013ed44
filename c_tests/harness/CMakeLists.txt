# Portable C99 that calls every export and meets every status but AC_ERR_INTERNAL, which ../guest provokes.
add_library(harness_support OBJECT tensors.c)
autocast_compile_strictly(harness_support)
set_target_properties(harness_support PROPERTIES C_STANDARD 99)
target_include_directories(harness_support PRIVATE ..)

set(programs casts convolution descriptors dlpack elementwise ownership prelu products reductions runtime saved_scopes
             scopes views weights)
foreach(name ${programs})
    autocast_add_test(${name} SOURCES ${name}.c LIBRARIES harness_support LABELS harness)
    list(APPEND harness_files $<TARGET_FILE:test_${name}>)
endforeach()
set(harness_files "${harness_files}" PARENT_SCOPE)

include(../../cmake/Manifest.cmake)
autocast_read_manifest(version version)
target_compile_definitions(test_runtime PRIVATE "MANIFEST_VERSION=\"${version}\"")
