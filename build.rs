//! Gives the linker what rustc leaves out: the shared library's name at run time, and permission to fold identical functions.

use std::env;
use std::process::{Command, Stdio};

/// Kernels that differ only in their types often compile to the same code. GNU's own linker cannot fold them.
const FOLD: &str = "-Wl,--icf=all";

/// Whether an empty shared library links with this argument, with the linker and the flags of this build.
fn links_with(argument: &str) -> Option<bool> {
    let mut rustc = Command::new(env::var_os("RUSTC")?);
    rustc.args(["-", "--crate-type=cdylib", "--target"]).arg(env::var_os("TARGET")?);
    rustc.arg("--out-dir").arg(env::var_os("OUT_DIR")?);
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    rustc.args(env::var("CARGO_ENCODED_RUSTFLAGS").ok()?.split_terminator('\x1f'));
    rustc.arg(format!("-Clink-arg={argument}")).stdin(Stdio::null());
    Some(rustc.output().ok()?.status.success())
}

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
        if links_with(FOLD) == Some(true) {
            println!("cargo::rustc-link-arg-cdylib={FOLD}");
        }
    }
}
