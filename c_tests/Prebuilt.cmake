# Defines autocast::autocast from AUTOCAST_LIBRARY, a shared library that was built beforehand.
set(AUTOCAST_LIBRARY "" CACHE FILEPATH "The shared library to test")
if(NOT EXISTS "${AUTOCAST_LIBRARY}")
    message(FATAL_ERROR "Name the shared library to test with -DAUTOCAST_LIBRARY=FILE, or configure the folder above "
                        "this one to build it. AUTOCAST_LIBRARY is \"${AUTOCAST_LIBRARY}\".")
endif()

# Cargo's file does not have the name that the loader looks for. The copy is renewed whenever the original changes.
include("${CMAKE_CURRENT_LIST_DIR}/../cmake/FileNames.cmake")
set(library "${PROJECT_BINARY_DIR}/lib/${autocast_shared_file}")
configure_file("${AUTOCAST_LIBRARY}" "${library}" COPYONLY)

add_library(autocast::autocast SHARED IMPORTED)
set_target_properties(autocast::autocast PROPERTIES
    IMPORTED_LOCATION "${library}"
    IMPORTED_SONAME "${autocast_soname}"
    INTERFACE_INCLUDE_DIRECTORIES "${CMAKE_CURRENT_LIST_DIR}/../include")
if(MINGW)
    set_target_properties(autocast::autocast PROPERTIES IMPORTED_IMPLIB "${library}") # its linker reads a DLL directly
elseif(WIN32)
    set_target_properties(autocast::autocast PROPERTIES IMPORTED_IMPLIB "${AUTOCAST_LIBRARY}.lib")
endif()
