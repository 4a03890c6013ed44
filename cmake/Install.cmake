# Installs the headers, the libraries and the files that describe them to CMake and pkg-config. Every path in those is
# relative, so the prefix can be moved, or packed by cpack.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(after_cargo "")
if(CMAKE_VERSION VERSION_GREATER_EQUAL 4.5)
    set(after_cargo BUILD_DEPENDS autocast_libraries)
endif()

install(DIRECTORY include/ TYPE INCLUDE)
install(FILES LICENSE DESTINATION "${CMAKE_INSTALL_DATADIR}/doc/autocast")
install(FILES ${autocast_archives} TYPE LIB ${after_cargo})
if(WIN32)
    set(shared_dir "${CMAKE_INSTALL_BINDIR}")
else()
    set(shared_dir "${CMAKE_INSTALL_LIBDIR}")
    install(FILES "${autocast_library_dir}/${autocast_cargo_file}" TYPE LIB)
endif()
install(PROGRAMS "${autocast_library_dir}/${autocast_shared_file}" DESTINATION "${shared_dir}" ${after_cargo})

# CMake strips only what it has linked itself. Apple's strip refuses a shared library without -x.
if(CMAKE_STRIP AND NOT MSVC)
    set(strip_flags "")
    if(APPLE)
        set(strip_flags -x)
    endif()
    install(CODE "
        if(CMAKE_INSTALL_DO_STRIP)
            get_filename_component(library [[${shared_dir}/${autocast_shared_file}]] ABSOLUTE
                                   BASE_DIR \"\${CMAKE_INSTALL_PREFIX}\")
            execute_process(COMMAND [[${CMAKE_STRIP}]] ${strip_flags} \"\$ENV{DESTDIR}\${library}\"
                            COMMAND_ERROR_IS_FATAL ANY)
        endif()")
endif()

set(generated "${PROJECT_BINARY_DIR}/package")
set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/autocast")
configure_package_config_file(cmake/autocastConfig.cmake.in "${generated}/autocastConfig.cmake"
    INSTALL_DESTINATION "${package_dir}" NO_SET_AND_CHECK_MACRO
    PATH_VARS CMAKE_INSTALL_INCLUDEDIR CMAKE_INSTALL_LIBDIR CMAKE_INSTALL_BINDIR)
# A program built against one release runs against every later one.
write_basic_package_version_file("${generated}/autocastConfigVersion.cmake" COMPATIBILITY AnyNewerVersion)
install(FILES "${generated}/autocastConfig.cmake" "${generated}/autocastConfigVersion.cmake"
              "${generated}/autocastTargets.cmake" DESTINATION "${package_dir}")

file(RELATIVE_PATH includedir_from_libdir "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
list(JOIN autocast_system_libraries " " private_libraries)
set(link_name autocast)
if(autocast_import_file MATCHES "^(.*)\\.lib$")
    set(link_name "${CMAKE_MATCH_1}") # with MSVC, autocast.lib is the static library
endif()
configure_file(cmake/autocast.pc.in "${generated}/autocast.pc" @ONLY)
install(FILES "${generated}/autocast.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")

if(PROJECT_IS_TOP_LEVEL)
    set(CPACK_GENERATOR TGZ)
    if(WIN32)
        set(CPACK_GENERATOR ZIP)
    endif()
    set(CPACK_PACKAGE_FILE_NAME "autocast-${PROJECT_VERSION}-${autocast_target}")
    set(CPACK_RESOURCE_FILE_LICENSE "${PROJECT_SOURCE_DIR}/LICENSE")
    set(CPACK_STRIP_FILES ON)
    set(CPACK_VERBATIM_VARIABLES ON)
    include(CPack)
endif()
