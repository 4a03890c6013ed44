//! Says what a file is, when it is not a sound safetensors file.
#![forbid(unsafe_code)]

use super::{PREFIX, header};
use crate::error::{Error, error};
use safetensors::{SafeTensorError, SafeTensors};
use std::path::Path;

const CONVERT: &str = "load it in Python and save it with safetensors.torch.save_file";
const LOOK: &str = "look for the model's .safetensors file";
/// How much of an unknown file a message quotes.
const QUOTED: usize = 40;

/// What the first bytes give a file away as, and the mend.
fn recognise(file: &[u8]) -> Option<(&'static str, &'static str)> {
    Some(match file {
        [b'P', b'K', 3, 4, ..] => ("a zip archive, such as the pickle checkpoint that torch.save writes", CONVERT),
        [0x80, 2..=5, ..] => ("a pickle checkpoint", CONVERT),
        [0x1f, 0x8b, 8, ..] => ("a gzip archive", "unpack it first"),
        _ if file.starts_with(b"GGUF") => ("a GGUF file", LOOK),
        _ if file.starts_with(b"\x89HDF") => ("an HDF5 file", LOOK),
        _ if file.starts_with(b"\x93NUMPY") => ("a NumPy array", "save it with safetensors.numpy.save_file"),
        _ => match file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file).trim_ascii_start() {
            text if text.starts_with(b"version https://git-lfs") => {
                ("a Git LFS pointer", "fetch the weights with `git lfs pull`")
            }
            [b'<', ..] => ("an HTML or XML page", "a download may have saved an error page in place of the weights"),
            [b'{', ..] => ("JSON text", "if it is the index of a sharded model, open each file that it names"),
            _ => return None,
        },
    })
}

/// Where the last tensor ends, by a header that the parser found sound, or less if that is spelt in an unusual way. The parser does
/// not tell, and a second copy of it to ask would be a hundredth of the library.
fn data_len(header: &[u8]) -> usize {
    fn end(after_key: &str) -> Option<usize> {
        let list = after_key.trim_start().strip_prefix(':')?.trim_start().strip_prefix('[')?;
        list.split_once(']')?.0.split_once(',')?.1.trim().parse().ok()
    }
    let text = str::from_utf8(header).unwrap_or_default();
    let (mut depth, mut is_quoted, mut is_escaped, mut last) = (0, false, false, 0);
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            _ if std::mem::take(&mut is_escaped) => {}
            b'\\' => is_escaped = true,
            b'"' => {
                // Only a tensor's own field counts.
                if !is_quoted && depth == 2 {
                    last = last.max(text[at..].strip_prefix("\"data_offsets\"").and_then(end).unwrap_or(0));
                }
                is_quoted = !is_quoted;
            }
            b'{' | b'[' if !is_quoted => depth += 1,
            b'}' | b']' if !is_quoted => depth -= 1,
            _ => {}
        }
    }
    last
}

/// The error for `file`, which the parser refused with `cause`.
pub fn explain(path: &Path, file: &[u8], cause: &SafeTensorError) -> Error {
    let (name, len) = (path.display(), file.len());
    // A header's length may look like anything, but its upper bytes are zero, and JSON follows.
    let starts_well =
        matches!(file.get(4..), Some([0, 0, 0, 0, json @ ..]) if matches!(json.trim_ascii_start(), [] | [b'{', ..]));
    if !starts_well && let Some((kind, mend)) = recognise(file) {
        return error!(Io, "{name} is {kind}, not a safetensors file; {mend}");
    }
    let header = header(file);
    if len < PREFIX || (starts_well && header.is_none()) {
        return error!(Io, "{name} is truncated: its {len} bytes end inside the header; download it again");
    }
    if header.is_some_and(<[u8]>::is_empty) {
        return error!(Io, "{name} starts with zeros in place of a header; its download may not have finished");
    }
    if !starts_well {
        return error!(
            Io,
            "{name} is not a safetensors file: it starts with \"{}\"",
            file[..len.min(QUOTED)].escape_ascii()
        );
    }
    if let (SafeTensorError::MetadataIncompleteBuffer, Some(header)) = (cause, header) {
        let whole = data_len(header).saturating_add(PREFIX + header.len());
        return match file.get(..whole).map(SafeTensors::read_metadata) {
            None => error!(Io, "{name} is truncated: it has {len} of its {whole} bytes; download it again"),
            Some(Ok(_)) => error!(Io, "{name} is malformed: {} bytes follow its last tensor", len - whole),
            Some(Err(_)) => {
                error!(Io, "{name} is truncated or malformed: its tensors do not end where its {len} bytes do")
            }
        };
    }
    error!(Io, "{name} is malformed: {cause}")
}
