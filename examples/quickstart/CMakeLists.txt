# autocast_add_quickstart(<name> <source> <page>): runs the program, and checks that the page shows it as it is.
function(autocast_add_quickstart name source page)
    autocast_add_program(${name} SOURCES ${source})
    add_test(NAME ${name} COMMAND ${name})
    set_tests_properties(${name} PROPERTIES LABELS example PASS_REGULAR_EXPRESSION "^bf16: 3 4 -1\\.75 -4[\r\n]+$")

    add_test(NAME ${name}_listing COMMAND "${CMAKE_COMMAND}" "-DPAGE=${PROJECT_SOURCE_DIR}/${page}"
                                          "-DPROGRAM=${CMAKE_CURRENT_SOURCE_DIR}/${source}"
                                          -P "${CMAKE_CURRENT_SOURCE_DIR}/CheckListing.cmake")
    set_tests_properties(${name}_listing PROPERTIES LABELS example)
endfunction()

autocast_add_quickstart(quickstart quickstart.c README.md)
if(CMAKE_CXX_COMPILER)
    autocast_add_quickstart(quickstart_cxx quickstart.cpp docs/integration.md)
endif()
