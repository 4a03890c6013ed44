# The tests that call the library from C and C++. The root project includes this folder. It can also be configured by
# itself against a library that is already built, as cross builds and sanitizers need; cargo does not run then:
#
#   cmake -S c_tests -B build/harness -DAUTOCAST_LIBRARY=target/release/libautocast.so
cmake_minimum_required(VERSION 3.22...4.1)
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
    project(autocast_tests LANGUAGES C)
    enable_testing()
    include(Prebuilt.cmake)
    include(../cmake/Programs.cmake)
    autocast_enable_cxx()
endif()

add_subdirectory(harness)
add_subdirectory(interface)
add_subdirectory(platforms EXCLUDE_FROM_ALL)
if(EXISTS "${CMAKE_CURRENT_SOURCE_DIR}/guest/CMakeLists.txt")
    add_subdirectory(guest)
endif()
if(TARGET autocast_libraries AND NOT CMAKE_CROSSCOMPILING)
    add_subdirectory(package)
endif()
