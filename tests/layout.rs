//! A C compiler lays out the header's structs as Rust does.

use autocast::ffi::*;
use std::mem::offset_of;
use std::path::Path;
use std::{env, fs};

fn size_of_field<S, F>(_: fn(&S) -> &F) -> usize {
    size_of::<F>()
}

/// For each struct, its name and C conditions on it. A field that is left out does not compile.
macro_rules! layouts {
    ($($name:ident { $($field:ident),+ })+) => {
        [$({
            let _ = |$name { $($field: _),+ }: $name| ();
            let name = stringify!($name);
            let whole = format!("sizeof({name}) == {} && _Alignof({name}) == {}", size_of::<$name>(), align_of::<$name>());
            let field = |field: &str, offset: usize, size: usize| {
                format!("offsetof({name}, {field}) == {offset} && sizeof((({name} *)0)->{field}) == {size}")
            };
            let fields = [$(field(stringify!($field), offset_of!($name, $field), size_of_field(|all: &$name| &all.$field))),+];
            (name, [&[whole][..], &fields].concat())
        }),+]
    };
}

#[test]
fn c_and_rust_agree_on_every_struct() {
    let layouts = layouts! {
        ac_tensor { data, dtype, ndim, shape, strides, flags, handle }
        ac_scope { opaque }
        ac_pool2d_params { kernel, stride, padding, dilation, ceil_mode, reserved }
        ac_conv2d_params { stride, padding, extra_padding, dilation, groups, reserved }
    };
    let include = Path::new(env!("CARGO_MANIFEST_DIR")).join("include");
    let header = fs::read_to_string(include.join("autocast.h")).unwrap();
    for name in header.lines().filter_map(|line| line.strip_prefix("typedef struct ")?.strip_suffix(" {")) {
        assert!(layouts.iter().any(|(listed, _)| *listed == name), "add {name} to this test");
    }

    let conditions = layouts.iter().flat_map(|(_, conditions)| conditions);
    let assertions: Vec<_> = conditions.map(|each| format!("_Static_assert({each}, \"{each}\");\n")).collect();
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    fs::write(folder.join("layout.c"), format!("#include <autocast.h>\n{}", assertions.concat())).unwrap();
    cc::Build::new()
        .host(env!("AUTOCAST_HOST"))
        .target(env!("AUTOCAST_TARGET"))
        .opt_level(0)
        .debug(false)
        .cargo_metadata(false)
        .std("c11")
        .include(include)
        .file(folder.join("layout.c"))
        .out_dir(folder)
        .try_compile_intermediates()
        .expect("the header's structs have Rust's layout");
}
