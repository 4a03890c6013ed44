# Fails unless the ELF file LIBRARY exports the functions that HEADER declares, and nothing else, and each of them is
# called by one of the PROGRAMS, and by the C++ header beside HEADER. NM lists the symbols. It also
# fails if the harness never expects one of the statuses.
cmake_minimum_required(VERSION 3.22)

# Fails, naming them, if some of the list `names` are not in the list `allowed`.
function(check_subset names allowed complaint)
    list(REMOVE_ITEM names ${allowed})
    if(names)
        message(SEND_ERROR "${complaint}: ${names}")
    endif()
endfunction()

# Sets `result` to the dynamic symbols that nm finds, given the further arguments.
function(list_symbols result)
    execute_process(COMMAND "${NM}" --dynamic --portability ${ARGN} OUTPUT_VARIABLE table COMMAND_ERROR_IS_FATAL ANY)
    string(REGEX REPLACE " [^\n]*\n" ";" symbols "${table}")
    string(REGEX MATCHALL "[^;\n]+" symbols "${symbols}")
    set(${result} "${symbols}" PARENT_SCOPE)
endfunction()

file(STRINGS "${HEADER}" declared REGEX "^[a-z].*[ *]ac_[a-z0-9_]+\\(")
string(REGEX MATCHALL "ac_[a-z0-9_]+\\(" declared "${declared}")
string(REPLACE "(" "" declared "${declared}")
if(NOT declared)
    message(FATAL_ERROR "Found no declaration in ${HEADER}.")
endif()

list_symbols(exported --defined-only "${LIBRARY}")
check_subset("${exported}" "${declared}" "Exported, but not in the header")
check_subset("${declared}" "${exported}" "In the header, but not exported")

list_symbols(called --undefined-only ${PROGRAMS})
check_subset("${declared}" "${called}" "Exported, but not tested in c_tests/harness")

file(READ "${HEADER}pp" wrapper)
string(REGEX REPLACE "//[^\n]*" "" wrapper "${wrapper}")
string(REGEX MATCHALL "ac_[a-z0-9_]+" wrapped "${wrapper}")
check_subset("${declared}" "${wrapped}" "Exported, but not offered by autocast.hpp")

file(STRINGS "${HEADER}" statuses REGEX "^#define AC_ERR_")
string(REGEX MATCHALL "AC_ERR_[A-Z_]+" statuses "${statuses}")
set(expected AC_ERR_INTERNAL) # no input causes it, so ../guest needs a library that is built to fail
file(GLOB sources "${CMAKE_CURRENT_LIST_DIR}/../harness/*.c")
foreach(source ${sources})
    file(STRINGS "${source}" checks REGEX "CHECK_(REFUSED|STATUS)")
    string(REGEX MATCHALL "AC_ERR_[A-Z_]+" found "${checks}")
    list(APPEND expected ${found})
endforeach()
check_subset("${statuses}" "${expected}" "Declared, but never expected in c_tests/harness")
