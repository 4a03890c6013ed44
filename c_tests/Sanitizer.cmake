# For -DCMAKE_PROJECT_INCLUDE: compiles the tests with -fsanitize=${AUTOCAST_SANITIZER}, and links Rust's own run-time
# library for it, AUTOCAST_SANITIZER_RUNTIME. The C compiler's may be too old for the code that rustc generates.
add_compile_options(-g -fsanitize=${AUTOCAST_SANITIZER})
set(runtime "-rdynamic;LINKER:--whole-archive,${AUTOCAST_SANITIZER_RUNTIME},--no-whole-archive")
add_link_options("$<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>:${runtime}>")
link_libraries(pthread dl rt m gcc_s)
