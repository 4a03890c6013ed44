# Installs this build, moves the prefix, and builds a separate project against it. `make test-packaging` runs the other
# tests in this folder, which take longer and need more tools.
find_package(Python3 3.9 COMPONENTS Interpreter)
if(NOT Python3_FOUND OR NOT CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF")
    message(STATUS "autocast: the test of the installed package needs Python and an ELF system, so it is left out")
    return()
endif()

add_test(NAME installed_package COMMAND Python3::Interpreter -B -m unittest --verbose test_installed
         WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}")
set_tests_properties(installed_package PROPERTIES LABELS package
                     ENVIRONMENT "CMAKE=${CMAKE_COMMAND};CMAKE_TREE=${PROJECT_BINARY_DIR}")
