# cmake -DRUST_TARGET=<target> -P CheckNames.cmake
#
# Given what CMake reports on that system, the project picks that Rust target, and expects the files that Rust makes.
cmake_minimum_required(VERSION 3.22)
set(root "${CMAKE_CURRENT_LIST_DIR}/../..")

function(expect what found expected)
    if(NOT found STREQUAL expected)
        message(FATAL_ERROR "For ${RUST_TARGET}, ${what} should be \"${expected}\", not \"${found}\".")
    endif()
endfunction()

set(UNIX "")
if(RUST_TARGET MATCHES "apple")
    set(APPLE 1)
    set(CMAKE_SYSTEM_NAME Darwin)
    set(CMAKE_SYSTEM_PROCESSOR x86_64) # an Intel Mac that builds for Apple silicon
    set(CMAKE_OSX_ARCHITECTURES arm64)
else()
    set(WIN32 1)
    set(CMAKE_SYSTEM_NAME Windows)
    set(CMAKE_C_COMPILER_ARCHITECTURE_ID x64)
endif()
include("${root}/cmake/RustTarget.cmake")
include("${root}/cmake/FileNames.cmake")

autocast_rust_target(x86_64-unknown-linux-gnu picked)
expect("the Rust target" "${picked}" "${RUST_TARGET}")

execute_process(COMMAND rustc --print file-names --crate-name autocast --crate-type cdylib,staticlib
                        --target ${RUST_TARGET} - INPUT_FILE /dev/null OUTPUT_VARIABLE files COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "[^\n]+" files "${files}")
list(SORT files)
set(expected ${autocast_cargo_file} ${autocast_static_file})
list(SORT expected)
expect("the libraries" "${expected}" "${files}")

if(APPLE)
    file(READ "${root}/build.rs" script)
    string(REGEX MATCH "-install_name,([^\"]+)" _ "${script}")
    expect("the install name" "${autocast_soname}" "${CMAKE_MATCH_1}")
else()
    expect("the import library" "${autocast_import_file}" "${autocast_cargo_file}.lib")
endif()
