# Fails unless the file PROGRAM, which the tests run, is the first block in its language in the Markdown file PAGE.
cmake_minimum_required(VERSION 3.22)

string(REGEX MATCH "[^.]+$" language "${PROGRAM}")
file(READ "${PROGRAM}" program)
if(EXISTS "${PAGE}")
    file(READ "${PAGE}" page)
endif()
if(NOT "${page}" MATCHES "```${language}\n([^`]*)```")
    message("${PAGE} shows no program.")
elseif(NOT CMAKE_MATCH_1 STREQUAL program)
    message(FATAL_ERROR "The first ${language} block of ${PAGE} differs from ${PROGRAM}. Copy the file into it.")
endif()
