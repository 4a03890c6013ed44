//! Safetensors files, whole and damaged, and the calls that read them.

use super::Session;
use super::descriptor::{Descriptor, countable, elements};
use super::numbers::{encode, size_of_dtype};
use super::verify::Verdict;
use super::world::Role;
use autocast::ffi::*;
use std::ffi::{CStr, CString};
use std::{env, fs, process, ptr};

const DTYPES: [(&str, ac_dtype); 5] =
    [("F32", AC_F32), ("BF16", AC_BF16), ("F16", AC_F16), ("F64", AC_F64), ("I64", AC_DTYPE_NONE)];

#[derive(Clone, Debug)]
struct Entry {
    name: CString,
    dtype: ac_dtype,
    shape: Vec<i64>,
    data: Vec<u8>,
}

#[derive(Clone, Debug, Default)]
pub struct File {
    number: ac_weights,
    is_open: bool,
    /// Sorted by name; unknown if the file opened in spite of damage.
    entries: Option<Vec<Entry>>,
}

fn file_bytes(entries: &[Entry], padding: usize) -> Vec<u8> {
    let (mut fields, mut data) = (vec![r#""__metadata__":{"format":"pt"}"#.to_owned()], Vec::new());
    for Entry { name, dtype, shape, data: own } in entries.iter().rev() {
        let (dtype, offsets) =
            (DTYPES.iter().find(|it| it.1 == *dtype).unwrap().0, [data.len(), data.len() + own.len()]);
        fields.push(format!(r#"{name:?}:{{"dtype":"{dtype}","shape":{shape:?},"data_offsets":{offsets:?}}}"#));
        data.extend(own);
    }
    let header = format!("{{{}}}{}", fields.join(","), " ".repeat(padding));
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat()
}

impl Session<'_> {
    pub fn use_weights(&mut self) {
        if self.files.last().is_none_or(|file| !file.is_open) || self.choose.one_in(8) {
            self.open_file();
        }
        for _ in 0..3 {
            let which = self.choose.below(self.files.len() * 8 + 1) / 8;
            let file = self.files.get(which).cloned().unwrap_or_default();
            if self.choose.one_in(12) {
                ac_weights_close(file.number);
                self.files.get_mut(which).into_iter().for_each(|file| file.is_open = false);
            } else {
                self.read_file(&file);
            }
        }
    }

    pub fn close_files(&mut self) {
        self.files.drain(..).for_each(|file| ac_weights_close(file.number));
    }

    fn entry(&mut self, number: usize) -> Entry {
        let (dtype, rank) = (self.choose.among(&DTYPES).1, self.choose.among(&[2, 1, 4, 0, 2, 9]));
        let mut shape = self.choose.shape(rank, 200);
        if elements(&shape) > 200 {
            shape[0] = 0;
        }
        let value = |at: i64| encode((at % 7 - 3) as f64 / 4.0, dtype).to_le_bytes();
        let data = (0..elements(&shape)).flat_map(|at| value(at).into_iter().take(size_of_dtype(dtype).unwrap_or(8)));
        Entry { name: CString::new(format!("layer{number}.weight")).unwrap(), dtype, data: data.collect(), shape }
    }

    fn open_file(&mut self) {
        let entries: Vec<_> = (0..self.choose.below(5)).map(|number| self.entry(number)).collect();
        let mut bytes = file_bytes(&entries, self.choose.below(8));
        let is_plain = entries.iter().all(|entry| entry.shape.iter().all(|&size| size < 1 << 16));
        let (mut verdict, mut entries) = (if is_plain { Verdict::Accept } else { Verdict::Either }, Some(entries));
        let (damage, at) = (self.choose.below(8), self.choose.below(bytes.len()));
        if damage == 7 {
            bytes.truncate(at);
            verdict = Verdict::Refuse;
        } else if damage >= 5 {
            bytes[at] = self.choose.below(256) as u8;
            (verdict, entries) = (Verdict::Either, None);
        }
        // A new file each time, since an earlier one may still be mapped.
        let path = env::temp_dir().join(format!("autocast-arbitrary-{}-{}", process::id(), self.files.len()));
        fs::write(&path, &bytes).unwrap();
        let (name, mut number) = (CString::new(path.to_str().unwrap()).unwrap(), 0);
        let out = self.or_null(&mut number);
        let verdict = if out.is_null() { Verdict::Refuse } else { verdict };
        // SAFETY: the path is a string, and `out` is NULL or points to a local.
        let is_open =
            self.call("ac_weights_open", verdict, &entries, || unsafe { ac_weights_open(name.as_ptr(), out) });
        fs::remove_file(&path).unwrap();
        assert!(is_open == (number != 0) && self.files.iter().all(|file| !is_open || file.number != number));
        self.files.push(File { number, is_open, entries });
    }

    fn read_file(&mut self, file: &File) {
        let (number, mut count, mut name) = (file.number, 0, ptr::null());
        // SAFETY: the pointer is to a local.
        self.call("ac_weights_count", file.is_open, file, || unsafe { ac_weights_count(number, &mut count) });
        assert!(!file.is_open || file.entries.as_ref().is_none_or(|entries| entries.len() == count));

        let index = self.choose.near(0, count as i64) as usize;
        // SAFETY: the pointer is to a local.
        let exists =
            self.call("ac_weights_name", index < count, file, || unsafe { ac_weights_name(number, index, &mut name) });
        // SAFETY: a name lasts while its file is open.
        let name = if exists { unsafe { CStr::from_ptr(name) } } else { c"no such tensor" };
        let entry = file.entries.as_ref().filter(|_| exists).map(|entries| &entries[index]);
        assert!(entry.is_none_or(|entry| entry.name.as_c_str() == name));

        let is_readable = |entry: &Entry| Verdict::from(entry.dtype != AC_DTYPE_NONE && countable(&entry.shape, 1));
        let verdict = if exists { entry.map_or(Verdict::Either, is_readable) } else { Verdict::Refuse };
        // SAFETY: the name is a string, and `create` vouches for `out`.
        let call = |out| unsafe { ac_weights_get(number, name.as_ptr(), out) };
        let Some(tensor) = self.create("ac_weights_get", verdict, file, call) else { return };
        self.world.hold_with_memory(&tensor, Role::Frozen);
        let size = tensor.element_size();
        let element = |address| self.world.load(address, size).to_le_bytes().into_iter().take(size);
        let data: Vec<_> = tensor.addresses().into_iter().flat_map(element).collect();
        assert!(entry.is_none_or(|it| (it.dtype, &it.shape[..], &it.data) == (tensor.dtype, tensor.sizes(), &data)));
    }
}
