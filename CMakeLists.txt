cmake_minimum_required(VERSION 3.22...4.1)

include(cmake/Manifest.cmake)
autocast_read_manifest(version autocast_version)
project(autocast VERSION ${autocast_version} DESCRIPTION "Mixed-precision CPU kernels with a C interface" LANGUAGES C)

option(AUTOCAST_BUILD_TESTS "Build autocast's tests and examples" ${PROJECT_IS_TOP_LEVEL})
set(AUTOCAST_RUST_TARGET "" CACHE STRING "The Rust target to build for; empty to follow the C compiler")
set(AUTOCAST_CARGO_TARGET_DIR "${PROJECT_BINARY_DIR}/cargo" CACHE PATH "Where cargo keeps what it builds")

include(cmake/FileNames.cmake)
include(cmake/RustToolchain.cmake)
include(cmake/Libraries.cmake)
include(cmake/Install.cmake)

if(AUTOCAST_BUILD_TESTS)
    include(cmake/Programs.cmake)
    autocast_enable_cxx()
    enable_testing()
    add_subdirectory(c_tests)
    add_subdirectory(examples/digits)
    add_subdirectory(examples/quickstart)
endif()
