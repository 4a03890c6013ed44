# Finds Rust, checks that it can build for the system at hand, and sets:
#
#   autocast_target             the Rust target
#   autocast_cargo              the command that runs cargo in the right environment
#   autocast_cargo_flags        what to give its `build` or `rustc`
#   autocast_cargo_output       the folder in which it leaves the libraries
#   autocast_system_libraries   what a program that links the static library needs as well
include("${CMAKE_CURRENT_LIST_DIR}/RustTarget.cmake")

# Sets `host` to the target that Rust runs on, or explains how to get a Rust that will do.
function(autocast_find_rust host)
    autocast_read_manifest(rust-version oldest)
    set(needs "autocast is built with Rust ${oldest} or later")
    set(choose "To use a particular cargo, set AUTOCAST_CARGO to its path.")

    find_program(AUTOCAST_CARGO cargo PATHS ENV CARGO_HOME "$ENV{HOME}/.cargo" "$ENV{USERPROFILE}/.cargo"
                 PATH_SUFFIXES bin NO_CMAKE_FIND_ROOT_PATH DOC "Rust's build tool")
    if(NOT AUTOCAST_CARGO)
        message(FATAL_ERROR "${needs}, and cargo was not found. Install Rust from https://rustup.rs, or use a binary "
                            "archive of autocast with find_package. ${choose}")
    endif()

    execute_process(COMMAND "${AUTOCAST_CARGO}" --version --verbose WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
                    OUTPUT_VARIABLE report ERROR_VARIABLE error RESULT_VARIABLE status)
    if(NOT report MATCHES "release: ([0-9.]+).*host: ([^\r\n]+)")
        message(FATAL_ERROR "${needs}, and ${AUTOCAST_CARGO} does not run (${status}). ${choose}\n${error}")
    elseif(CMAKE_MATCH_1 VERSION_LESS oldest)
        message(FATAL_ERROR "${needs}, and ${AUTOCAST_CARGO} is ${CMAKE_MATCH_1}. Run `rustup update`, or install "
                            "Rust from https://rustup.rs. ${choose}")
    endif()
    set(${host} "${CMAKE_MATCH_2}" PARENT_SCOPE)
endfunction()

# Sets `result` to the variables that make cargo link for `target` with CMake's C compiler. The user's own win.
function(autocast_cross_environment target result)
    string(REPLACE "-" "_" key "${target}")
    string(TOUPPER "CARGO_TARGET_${key}" prefix)
    set(flags "")
    if(CMAKE_C_COMPILER_TARGET AND CMAKE_C_COMPILER_ID MATCHES "Clang")
        string(APPEND flags " -Clink-arg=--target=${CMAKE_C_COMPILER_TARGET}")
    endif()
    if(CMAKE_SYSROOT)
        string(APPEND flags " -Clink-arg=--sysroot=${CMAKE_SYSROOT}")
    endif()
    if(target MATCHES "-musl$")
        string(APPEND flags " -Ctarget-feature=-crt-static") # or Rust makes no shared library
    endif()

    set(environment "")
    foreach(setting "CC_${key}=${CMAKE_C_COMPILER}" "${prefix}_LINKER=${CMAKE_C_COMPILER}"
                    "${prefix}_RUSTFLAGS=${flags}")
        string(REGEX MATCH "^[^=]+" name "${setting}")
        if(NOT DEFINED ENV{${name}} AND NOT setting MATCHES "=$")
            list(APPEND environment "${setting}")
        endif()
    endforeach()
    set(${result} "${environment}" PARENT_SCOPE)
endfunction()

# Builds an empty crate, which shows that Rust has `target`, and sets `result` to the libraries that its std needs.
function(autocast_probe_rust target result)
    set(probe "${PROJECT_BINARY_DIR}/CMakeFiles/rust-probe")
    file(CONFIGURE OUTPUT "${probe}/src/lib.rs" CONTENT "\n")
    file(CONFIGURE OUTPUT "${probe}/Cargo.toml"
         CONTENT "[package]\nname = 'probe'\nedition = '2021'\n[lib]\ncrate-type = ['staticlib']\n[workspace]\n")
    execute_process(COMMAND ${autocast_cargo} rustc ${autocast_cargo_flags} --color never
                            --manifest-path "${probe}/Cargo.toml" -- --print native-static-libs
                    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}" ERROR_VARIABLE report RESULT_VARIABLE status)
    if(NOT status EQUAL 0 OR NOT report MATCHES "native-static-libs: *([^\r\n]*)")
        message(FATAL_ERROR "Rust cannot build for ${target}. `rustup target add ${target}` installs that target, and "
                            "AUTOCAST_RUST_TARGET chooses another.\n${report}")
    endif()
    string(REGEX MATCHALL "(-framework )?[^ ]+" libraries "${CMAKE_MATCH_1}")
    # The C compiler adds its own runtime, and picks the static or shared one to suit the program.
    list(FILTER libraries EXCLUDE REGEX "^(-lc|-lgcc.*|-lSystem|/defaultlib:.*)$")
    set(${result} "${libraries}" PARENT_SCOPE)
endfunction()

autocast_find_rust(host)
set(autocast_target "${AUTOCAST_RUST_TARGET}")
if(NOT autocast_target)
    autocast_rust_target("${host}" autocast_target)
endif()

# A build for the host names no target, so that it shares its work with a plain `cargo build --release`.
set(autocast_cargo_flags --release --target-dir "${AUTOCAST_CARGO_TARGET_DIR}")
set(autocast_cargo_output "${AUTOCAST_CARGO_TARGET_DIR}/release")
set(environment "")
if(NOT autocast_target STREQUAL host)
    list(APPEND autocast_cargo_flags --target "${autocast_target}")
    set(autocast_cargo_output "${AUTOCAST_CARGO_TARGET_DIR}/${autocast_target}/release")
    if(NOT autocast_target MATCHES "-msvc$") # there rustc finds the linker by itself
        autocast_cross_environment("${autocast_target}" environment)
    endif()
endif()
if(APPLE AND CMAKE_OSX_DEPLOYMENT_TARGET)
    list(APPEND environment "MACOSX_DEPLOYMENT_TARGET=${CMAKE_OSX_DEPLOYMENT_TARGET}")
endif()
# Make's flags name a job server that it does not hand to this command, and rustc would warn of that.
set(autocast_cargo "${CMAKE_COMMAND}" -E env --unset=MAKEFLAGS --unset=MFLAGS --unset=CARGO_BUILD_TARGET ${environment}
                   "${AUTOCAST_CARGO}")

autocast_probe_rust("${autocast_target}" autocast_system_libraries)
