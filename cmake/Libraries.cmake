# Has cargo build the libraries, gathers them in autocast_library_dir under their final names, and defines the targets.
# They are release builds in every configuration: unoptimised kernels are of no use to a program that is being debugged.
set(autocast_library_dir "${PROJECT_BINARY_DIR}/lib")
file(MAKE_DIRECTORY "${autocast_library_dir}")

set(copy "${CMAKE_COMMAND}" -E copy_if_different)
set(archives ${autocast_static_file} ${autocast_import_file})
list(TRANSFORM archives PREPEND "${autocast_cargo_output}/" OUTPUT_VARIABLE built_archives)
list(TRANSFORM archives PREPEND "${autocast_library_dir}/" OUTPUT_VARIABLE autocast_archives)

# This runs in every build, as only cargo knows what is out of date. Programs are relinked only if a file changed.
add_custom_target(autocast_libraries ALL
    COMMAND ${autocast_cargo} build --lib --locked ${autocast_cargo_flags}
    COMMAND ${copy} "${autocast_cargo_output}/${autocast_cargo_file}" "${autocast_library_dir}/${autocast_shared_file}"
    COMMAND ${copy} ${built_archives} "${autocast_library_dir}"
    BYPRODUCTS "${autocast_library_dir}/${autocast_shared_file}" ${autocast_archives}
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
    COMMENT "Building autocast with cargo"
    USES_TERMINAL VERBATIM)
if(NOT WIN32)
    file(CREATE_LINK ${autocast_shared_file} "${autocast_library_dir}/${autocast_cargo_file}" SYMBOLIC)
endif()

configure_file(cmake/autocastTargets.cmake.in package/autocastTargets.cmake @ONLY)
include("${PROJECT_BINARY_DIR}/package/autocastTargets.cmake")
_autocast_import_targets("${PROJECT_SOURCE_DIR}/include" "${autocast_library_dir}" "${autocast_library_dir}" GLOBAL)
add_dependencies(autocast::autocast autocast_libraries)
add_dependencies(autocast::static autocast_libraries)
