//! Weights files as people really have them.

mod support;

use autocast::ffi::*;
use std::ffi::{CStr, CString, OsStr};
use std::fs;
use std::path::{Path, PathBuf};
use support::{assert_refused, values};

/// Its data starts at an odd offset.
fn model() -> Vec<u8> {
    let mut header = String::from(
        r#"{"__metadata__": {"format": "pt"},
        "ids": {"dtype": "I64", "shape": [1], "data_offsets": [0, 8]},
        "encoder.fc.weight": {"dtype": "F32", "shape": [1, 2], "data_offsets": [8, 16]},
        "encoder.fc.bias": {"dtype": "BF16", "shape": [], "data_offsets": [16, 18]},
        "wide": {"dtype": "F64", "shape": [1], "data_offsets": [18, 26]},
        "deep": {"dtype": "F16", "shape": [1, 1, 1, 1, 1, 1, 1, 1, 1], "data_offsets": [26, 28]},
        "empty": {"dtype": "F16", "shape": [0, 3], "data_offsets": [28, 28]}}"#,
    );
    header += if header.len().is_multiple_of(2) { " " } else { "" };
    let floats = [1.5f32.to_le_bytes(), (-2f32).to_le_bytes()].concat();
    framed(&header, &[&[0; 8], &floats[..], &[0x40, 0x40], &0.25f64.to_le_bytes(), &[0; 2]].concat())
}

fn framed(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

fn saved(name: impl AsRef<OsStr>, bytes: &[u8]) -> PathBuf {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name.as_ref());
    fs::write(&path, bytes).unwrap();
    path
}

fn open(path: &Path) -> (ac_status, ac_weights) {
    let (path, mut weights) = (CString::new(path.as_os_str().as_encoded_bytes()).unwrap(), 0);
    // SAFETY: both pointers are to locals.
    (unsafe { ac_weights_open(path.as_ptr(), &mut weights) }, weights)
}

fn get(weights: ac_weights, name: &CStr) -> (ac_status, ac_tensor) {
    let mut tensor = ac_tensor::default();
    // SAFETY: both pointers are valid.
    (unsafe { ac_weights_get(weights, name.as_ptr(), &mut tensor) }, tensor)
}

#[test]
fn tensors_are_listed_in_order_and_outlive_the_file() {
    let (status, weights) = open(&saved("listed.safetensors", &model()));
    assert_eq!(status, AC_OK);
    let (mut count, mut name) = (0, std::ptr::null());
    // SAFETY: the pointers are to locals, and names are read before the file is closed.
    unsafe {
        assert_eq!((ac_weights_count(weights, &mut count), count), (AC_OK, 6));
        for (index, wanted) in
            [c"deep", c"empty", c"encoder.fc.bias", c"encoder.fc.weight", c"ids", c"wide"].iter().enumerate()
        {
            assert_eq!((ac_weights_name(weights, index, &mut name), CStr::from_ptr(name)), (AC_OK, *wanted));
        }
        assert_refused(ac_weights_name(weights, 6, &mut name), AC_ERR_ARGUMENT, "6 tensor");
    }
    let tensors = [c"encoder.fc.weight", c"encoder.fc.bias", c"wide", c"empty"].map(|name| get(weights, name).1);
    [weights, weights, 0].into_iter().for_each(|number| ac_weights_close(number));
    assert_refused(get(weights, c"wide").0, AC_ERR_ARGUMENT, "closed");
    assert_eq!(tensors.map(|tensor| tensor.dtype), [AC_F32, AC_BF16, AC_F64, AC_F16]);
    for (mut tensor, wanted) in tensors.into_iter().zip([&[1.5, -2.0][..], &[3.0], &[0.25], &[]]) {
        assert_eq!(values(&tensor), wanted);
        // SAFETY: the descriptor is the library's.
        unsafe {
            assert_refused(ac_contiguous(&{ tensor }, &mut tensor), AC_ERR_ARGUMENT, "frozen");
            ac_tensor_free(&mut tensor);
        }
    }
}

#[test]
fn a_tensor_that_cannot_be_had_says_why() {
    let weights = open(&saved("refusing.safetensors", &model())).1;
    assert_refused(get(weights, c"ids").0, AC_ERR_DTYPE, "I64");
    assert_refused(get(weights, c"deep").0, AC_ERR_SHAPE, "9 dimensions");
    assert_refused(get(weights, c"fc.bias").0, AC_ERR_ARGUMENT, "is \"encoder.fc.bias\"");
    assert_refused(get(weights, c"encoder.fc1.weight").0, AC_ERR_ARGUMENT, "is \"encoder.fc.weight\"");
    ac_weights_close(weights);
}

#[test]
fn a_file_that_is_something_else_is_named_for_what_it_is() {
    let one =
        |name: &str, end: u32| format!(r#"{{"{name}": {{"dtype": "U8", "shape": [1], "data_offsets": [0, {end}]}}}}"#);
    let cases: [(&[u8], &str); 17] = [
        (b"", "is empty"),
        (b"PK\x03\x04\x00\x00\x08\x08\x00\x00archive/data.pkl", "pickle checkpoint"),
        (b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19", "pickle checkpoint"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><title>404</title>", "HTML"),
        (b"GGUF\x03\x00\x00\x00\x01\x00\x00\x00", "GGUF"),
        (br#"{"weight_map": {}}"#, "JSON text"),
        (b"\xef\xbb\xbfversion https://git-lfs.github.com/spec/v1\r\n", "Git LFS pointer"),
        (b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\x03", "gzip"),
        (b"\x93NUMPY\x01\x00v\x00", "NumPy"),
        (&[0; 4096], "starts with zeros"),
        (b"Entry not found", "not a safetensors file: it starts with \"Entry not found\""),
        (&framed(" {broken", &[]), "malformed"),
        (&[&model()[..], &[0; 3]].concat(), "3 bytes follow"),
        (&framed("{broken", &[]), "malformed"),
        (&framed(&one("a", 2), &[0; 2]), "malformed"),
        (&framed(&one("a\\u0000", 1), &[0]), "NUL"),
    ];
    for (bytes, words) in cases {
        assert_refused(open(&saved("other.safetensors", bytes)).0, AC_ERR_IO, words);
    }
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    assert_refused(open(folder).0, AC_ERR_IO, "directory");
    assert_refused(open(&folder.join("absent.safetensors")).0, AC_ERR_IO, "absent.safetensors");
}

#[test]
fn a_file_cut_anywhere_is_called_truncated() {
    let whole = model();
    for len in 1..whole.len() {
        assert_refused(open(&saved("cut.safetensors", &whole[..len])).0, AC_ERR_IO, "truncated");
    }
}

#[test]
fn a_file_of_the_wrong_length_is_told_by_how_much() {
    let header = r#"{"__metadata__": {"data_offsets": "\"data_offsets\": [0, 99]"},
        "data_offsets": {"data_offsets" : [ 4 , 12 ], "dtype": "F32", "shape": [2]},
        "first": {"x": {"data_offsets": [0, 99]}, "dtype": "F32", "shape": [1], "data_offsets":[0,4]}}"#;
    let whole = framed(header, &[0; 12]).len();
    let short = format!("it has {} of its {whole} bytes", whole - 5);
    assert_refused(open(&saved("short.safetensors", &framed(header, &[0; 7]))).0, AC_ERR_IO, &short);
    assert_refused(open(&saved("long.safetensors", &framed(header, &[0; 15]))).0, AC_ERR_IO, ": 3 bytes follow");
    let unnamed = framed(r#"{"a": ["F32", [4], [0, 16]]}"#, &[0; 8]);
    assert_refused(open(&saved("unnamed.safetensors", &unnamed)).0, AC_ERR_IO, "is truncated or malformed");
}

#[cfg(unix)]
#[test]
fn a_link_to_nothing_is_called_that() {
    let link = saved("link.safetensors", b"");
    fs::remove_file(&link).unwrap();
    std::os::unix::fs::symlink("absent/blob", &link).unwrap();
    let status = open(&link).0;
    fs::remove_file(&link).unwrap();
    assert_refused(status, AC_ERR_IO, "symbolic link");
}

#[cfg(target_os = "linux")]
#[test]
fn a_path_need_not_be_utf8() {
    use std::os::unix::ffi::OsStrExt;
    let (status, weights) = open(&saved(OsStr::from_bytes(b"mod\xe8le.safetensors"), &model()));
    assert_eq!(status, AC_OK);
    ac_weights_close(weights);
}
