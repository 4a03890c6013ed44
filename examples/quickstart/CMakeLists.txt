autocast_add_program(quickstart SOURCES quickstart.c)
add_test(NAME quickstart COMMAND quickstart)
set_tests_properties(quickstart PROPERTIES LABELS example PASS_REGULAR_EXPRESSION "^bf16: 3 4 -1\\.75 -4[\r\n]+$")

# autocast_test_listing(<name> <page> <language> <file>): the page's first block in that language is this file.
function(autocast_test_listing name page language file)
    add_test(NAME ${name} COMMAND "${CMAKE_COMMAND}" "-DPAGE=${PROJECT_SOURCE_DIR}/${page}" -DLANGUAGE=${language}
                                  "-DPROGRAM=${CMAKE_CURRENT_SOURCE_DIR}/${file}"
                                  -P "${CMAKE_CURRENT_SOURCE_DIR}/CheckListing.cmake")
    set_tests_properties(${name} PROPERTIES LABELS example SKIP_REGULAR_EXPRESSION "shows no program")
endfunction()
autocast_test_listing(quickstart_in_readme README.md c quickstart.c)
