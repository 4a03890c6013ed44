# How the project's own tests and examples are compiled.
include_guard(GLOBAL)
include(CheckLanguage)

# Enables C++ if there is a compiler for it. The library needs none, so without one only the C++ tests are left out.
macro(autocast_enable_cxx)
    # Unless a cross build names one, the search would find the host's.
    if(NOT CMAKE_CROSSCOMPILING)
        check_language(CXX)
    endif()
    if(CMAKE_CXX_COMPILER)
        enable_language(CXX)
    else()
        message(STATUS "autocast: no C++ compiler, so the C++ tests are left out")
    endif()
endmacro()

# autocast_add_program(<target> SOURCES <file>... [STANDARD <C standard>] [LIBRARIES <library>...] [NO_LINK])
#
# A strict C99 or C++17 program that links autocast::autocast. With NO_LINK it only sees the header, for dlopen.
function(autocast_add_program target)
    cmake_parse_arguments(PARSE_ARGV 1 arg "NO_LINK" "STANDARD" "SOURCES;LIBRARIES")
    if(NOT arg_STANDARD)
        set(arg_STANDARD 99)
    endif()
    add_executable(${target} ${arg_SOURCES})
    autocast_compile_strictly(${target})
    set_target_properties(${target} PROPERTIES C_STANDARD ${arg_STANDARD} CXX_STANDARD 17)
    target_link_libraries(${target} PRIVATE ${arg_LIBRARIES} $<$<BOOL:${UNIX}>:m>)
    if(arg_NO_LINK)
        add_dependencies(${target} autocast::autocast)
    else()
        target_link_libraries(${target} PRIVATE autocast::autocast)
    endif()
    if(WIN32)
        # Windows has no run-time search path, but looks for a DLL beside the program.
        set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY $<TARGET_FILE_DIR:autocast::autocast>)
    endif()
endfunction()

# Turns off language extensions, and makes every warning an error, those in the library's headers included.
function(autocast_compile_strictly target)
    set_target_properties(${target} PROPERTIES C_EXTENSIONS OFF CXX_EXTENSIONS OFF NO_SYSTEM_FROM_IMPORTED ON)
    target_include_directories(${target} PRIVATE $<TARGET_PROPERTY:autocast::autocast,INTERFACE_INCLUDE_DIRECTORIES>)
    if(MSVC)
        target_compile_options(${target} PRIVATE /W3)
        target_compile_definitions(${target} PRIVATE _CRT_SECURE_NO_WARNINGS)
    else()
        target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic -Werror)
    endif()
endfunction()

# autocast_add_test(<name> [ARGS <argument>...] [LABELS <label>...] [ENVIRONMENT <name=value>...] [TIMEOUT <seconds>]
#                   <the arguments of autocast_add_program>)
#
# Builds the program test_<name>, which may include "check.h", and gives it to ctest as <name>. Status 77 is a skip.
function(autocast_add_test name)
    cmake_parse_arguments(PARSE_ARGV 1 arg "NO_LINK" "STANDARD;TIMEOUT" "SOURCES;LIBRARIES;ARGS;LABELS;ENVIRONMENT")
    if(arg_NO_LINK)
        set(no_link NO_LINK)
    endif()
    if(NOT arg_TIMEOUT)
        set(arg_TIMEOUT 300)
    endif()
    autocast_add_program(test_${name} ${no_link} STANDARD ${arg_STANDARD} SOURCES ${arg_SOURCES}
                         LIBRARIES ${arg_LIBRARIES})
    target_include_directories(test_${name} PRIVATE "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../c_tests")
    add_test(NAME ${name} COMMAND test_${name} ${arg_ARGS})
    set_tests_properties(${name} PROPERTIES LABELS "${arg_LABELS}" ENVIRONMENT "${arg_ENVIRONMENT}"
                                            TIMEOUT ${arg_TIMEOUT} SKIP_RETURN_CODE 77)
endfunction()
