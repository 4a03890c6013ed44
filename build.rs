//! Gives the shared library its name at run time, which rustc leaves out.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // For the tests that compile C.
    for name in ["HOST", "TARGET"] {
        println!("cargo::rustc-env=AUTOCAST_{name}={}", env::var(name).unwrap_or_default());
    }
    let target = |key: &str| env::var(format!("CARGO_CFG_TARGET_{key}")).unwrap_or_default();
    if target("VENDOR") == "apple" {
        println!("cargo::rustc-link-arg-cdylib=-Wl,-install_name,@rpath/libautocast.0.dylib");
    } else if target("FAMILY") == "unix" {
        println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libautocast.so.0");
        // Worker threads and live tensors outlast a dlclose, so the code must stay mapped.
        println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    }
}
