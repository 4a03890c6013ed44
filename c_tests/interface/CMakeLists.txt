# The headers compile cleanly, the library exports what they declare, and the harness calls all of that.
autocast_add_test(header_c99 SOURCES header.c LABELS interface)

if(CMAKE_CXX_COMPILER)
    configure_file(header.c header.cpp COPYONLY)
    autocast_add_test(header_cxx11 SOURCES "${CMAKE_CURRENT_BINARY_DIR}/header.cpp" LABELS interface)
    set_target_properties(test_header_cxx11 PROPERTIES CXX_STANDARD 11)

    find_package(Threads REQUIRED)
    autocast_add_test(cxx_wrapper SOURCES wrapper.cpp LIBRARIES Threads::Threads LABELS interface)
endif()

if(CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF")
    add_test(NAME exports COMMAND "${CMAKE_COMMAND}" "-DNM=${CMAKE_NM}" "-DLIBRARY=$<TARGET_FILE:autocast::autocast>"
                                  "-DHEADER=${CMAKE_CURRENT_SOURCE_DIR}/../../include/autocast.h"
                                  "-DPROGRAMS=${harness_files}"
                                  -P "${CMAKE_CURRENT_SOURCE_DIR}/CheckExports.cmake")
    set_tests_properties(exports PROPERTIES LABELS interface)
endif()
