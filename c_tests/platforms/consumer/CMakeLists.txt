# One program on each library of an installed package.
cmake_minimum_required(VERSION 3.22...4.1)
project(consumer LANGUAGES C)
find_package(autocast REQUIRED)
include_directories(../..)

add_executable(shared ../chosen.c)
target_link_libraries(shared PRIVATE autocast::autocast)
add_executable(static ../chosen.c)
target_link_libraries(static PRIVATE autocast::static)
