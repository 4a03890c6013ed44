# Fails unless the file PROGRAM, which the tests run, is the first block in its language in the Markdown file PAGE.
cmake_minimum_required(VERSION 3.22)

string(REGEX MATCH "[^.]+$" language "${PROGRAM}")
file(READ "${PROGRAM}" program)
file(READ "${PAGE}" page)
if(NOT "${page}" MATCHES "```${language}\n([^`]*)```")
    message(FATAL_ERROR "${PAGE} has no ${language} block. Copy ${PROGRAM} into one.")
elseif(NOT CMAKE_MATCH_1 STREQUAL program)
    message(FATAL_ERROR "The first ${language} block of ${PAGE} differs from ${PROGRAM}. Copy the file into it.")
endif()
