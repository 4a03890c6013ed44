# Somebody else's project. The tests copy it out of the checkout, together with the quick start programs.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES C)
enable_testing()

if(REPOSITORY)
    include(FetchContent)
    FetchContent_Declare(autocast GIT_REPOSITORY "${REPOSITORY}" GIT_TAG "${COMMIT}")
    FetchContent_MakeAvailable(autocast)
elseif(CHECKOUT)
    add_subdirectory("${CHECKOUT}" autocast EXCLUDE_FROM_ALL)
else()
    find_package(autocast ${WANTED_VERSION} REQUIRED)
    find_package(autocast REQUIRED) # as another dependency of this project might
endif()

add_executable(with_shared quickstart.c)
target_link_libraries(with_shared PRIVATE autocast::autocast)
add_executable(with_static quickstart.c)
target_link_libraries(with_static PRIVATE autocast::static)

include(CheckLanguage)
check_language(CXX)
if(CMAKE_CXX_COMPILER)
    enable_language(CXX)
    add_executable(with_cxx quickstart.cpp)
    target_compile_features(with_cxx PRIVATE cxx_std_17)
    target_link_libraries(with_cxx PRIVATE autocast::autocast)
endif()
