# Sets the names of the library's files on the system that is being built for:
#
#   autocast_cargo_file    the shared library, as cargo names it; also the name that `-lautocast` looks for
#   autocast_shared_file   the shared library, as the loader looks for it
#   autocast_soname        its SONAME or install name, which build.rs gives to the linker (not on Windows)
#   autocast_import_file   its import library (only on Windows)
#   autocast_static_file   the static library
set(autocast_soname "")
set(autocast_import_file "")
set(autocast_static_file libautocast.a)
if(WIN32)
    set(autocast_cargo_file autocast.dll)
    set(autocast_shared_file autocast.dll)
    if(MINGW)
        set(autocast_import_file libautocast.dll.a)
    else()
        set(autocast_import_file autocast.dll.lib)
        set(autocast_static_file autocast.lib)
    endif()
elseif(APPLE)
    set(autocast_cargo_file libautocast.dylib)
    set(autocast_shared_file libautocast.0.dylib)
    set(autocast_soname @rpath/${autocast_shared_file})
else()
    set(autocast_cargo_file libautocast.so)
    set(autocast_shared_file libautocast.so.0)
    set(autocast_soname ${autocast_shared_file})
endif()
