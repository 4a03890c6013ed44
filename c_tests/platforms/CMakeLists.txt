# The programs that the scripts in this folder run on other CPUs and systems. platform_programs builds them, and the
# harness.
set(programs chosen fingerprint)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
    list(APPEND programs amx_permission)
endif()
foreach(name ${programs})
    autocast_add_program(${name} SOURCES ${name}.c)
    target_include_directories(${name} PRIVATE ..)
endforeach()

get_directory_property(harness DIRECTORY ../harness BUILDSYSTEM_TARGETS)
add_custom_target(platform_programs)
add_dependencies(platform_programs ${programs} ${harness})
