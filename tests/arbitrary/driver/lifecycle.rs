//! The calls that describe, allocate, freeze and free tensors, and that edit views.
//!
//! None of them touches a tensor's elements, so each is sound given pointers that are NULL or to live values.

use super::Session;
use super::descriptor::{Descriptor, countable, describe, elements, index_at};
use super::numbers::size_of_dtype;
use super::reference::{dimension, dimensions};
use super::verify::{Verdict, spread};
use super::world::{Argument, Role};
use autocast::ffi::*;
use std::fmt::Debug;
use std::ptr;

/// A view's shape, and the index in the original of each of its indices.
type View = (Vec<i64>, Box<dyn Fn(Vec<i64>) -> Vec<i64>>);

impl Session<'_> {
    pub fn manage_tensor(&mut self) {
        let tensor = self.any_input();
        match self.choose.below(8) {
            0 | 1 => self.wrap(tensor),
            2 | 3 => self.allocate(tensor),
            4 => self.freeze(tensor),
            5 => {
                let copy = tensor.map(|slot| self.world.tensors[slot]).unwrap_or_default();
                self.damaged(copy);
            }
            _ => {
                let tensor = self.earlier();
                self.free(tensor);
            }
        }
    }

    /// Makes a call that fills in a descriptor, and returns that if it succeeded.
    pub fn create(
        &mut self,
        name: &'static str,
        verdict: Verdict,
        details: &dyn Debug,
        call: impl FnOnce(*mut ac_tensor) -> ac_status,
    ) -> Option<ac_tensor> {
        let slot =
            if self.choose.one_in(32) { None } else { self.world.add(ac_tensor { ndim: -7, ..Default::default() }) };
        let (out, verdict) = (self.world.pointer(slot), if slot.is_some() { verdict } else { Verdict::Refuse });
        self.call(name, verdict, details, || call(out)).then(|| self.world.tensors[slot.unwrap()])
    }

    fn wrap(&mut self, like: Argument) {
        let like = like.map(|slot| self.world.tensors[slot]).unwrap_or_default();
        let shape = if self.choose.one_in(32) { ptr::null() } else { like.shape.as_ptr() };
        let strides = Some(&like.strides[..]).filter(|_| !self.choose.one_in(3));
        let expected = describe(like.data.addr(), like.dtype, like.sizes(), strides);
        let is_valid = expected.ndim == like.ndim && expected.bytes().is_some() && (like.ndim == 0 || !shape.is_null());
        // SAFETY: see the module's comment.
        let made = self.create("ac_tensor_wrap", is_valid.into(), &(like, strides), |out| unsafe {
            ac_tensor_wrap(like.data, like.dtype, like.ndim, shape, strides.map_or(ptr::null(), <[_]>::as_ptr), out)
        });
        assert!(made.is_none_or(|made| made == expected), "{made:?} is not {expected:?}");
    }

    fn allocate(&mut self, like: Argument) {
        let like = like.map(|slot| self.world.tensors[slot]).unwrap_or_default();
        let (shape, count) = (like.sizes(), elements(like.sizes()));
        let is_valid =
            shape.len() as i32 == like.ndim && size_of_dtype(like.dtype).is_some_and(|size| countable(shape, size));
        if is_valid && (1 << 17..1 << 57).contains(&count) {
            return;
        }
        // SAFETY: see the module's comment.
        let call = |out| unsafe { ac_tensor_alloc(like.dtype, like.ndim, like.shape.as_ptr(), out) };
        if let Some(made) = self.create("ac_tensor_alloc", (is_valid && count < 1 << 57).into(), &like, call) {
            assert_eq!(made, ac_tensor { handle: made.handle, ..describe(made.data.addr(), like.dtype, shape, None) });
            self.world.hold_with_memory(&made, Role::Buffer);
            assert!(made.addresses().into_iter().all(|address| self.world.load(address, made.element_size()) == 0));
            self.fill(&made);
        }
    }

    pub fn freeze(&mut self, argument: Argument) {
        if self.world.is_dangling(argument) {
            return;
        }
        let (valid, pointer) = (self.world.valid(argument), self.world.pointer(argument));
        // SAFETY: see the module's comment.
        if self.call("ac_tensor_freeze", valid.is_some(), &valid, || unsafe { ac_tensor_freeze(pointer) }) {
            let (old, new) = (valid.unwrap(), self.world.tensors[argument.unwrap()]);
            assert_eq!(new, if old.handle == 0 { ac_tensor { handle: new.handle, ..old } } else { old });
            match self.world.held(old.handle) {
                Some(held) => held.role = Role::Frozen,
                None => self.world.hold(&new, Role::Frozen),
            }
        }
    }

    /// Frees the descriptor itself, or a copy that leaves it stale.
    fn free(&mut self, argument: Argument) {
        let tensor = argument.map(|slot| self.world.tensors[slot]);
        let argument = if self.choose.one_in(2) { tensor.and_then(|copy| self.world.add(copy)) } else { argument };
        // SAFETY: see the module's comment.
        unsafe { ac_tensor_free(self.world.pointer(argument)) };
        assert!(argument.is_none_or(|slot| self.world.tensors[slot] == ac_tensor::default()));
        self.world.forget(tensor.map_or(0, |tensor| tensor.handle));
    }

    pub fn edit_view(&mut self) {
        let original = self.any_input().map(|slot| self.world.tensors[slot]);
        let tensor = original.and_then(|copy| self.world.add(copy));
        let shape = self.shape_of(tensor);
        let dim = self.choose.dim(shape.len());
        let axis = dimension(dim, shape.len()).filter(|_| !shape.is_empty()).map(|dim| (dim, shape[dim]));
        let reach = axis.map_or(1, |(_, size)| size.min(1000) + 1);
        let (start, stop) = (self.choose.near(-reach, reach), self.choose.near(-reach, reach));
        match self.choose.below(4) {
            0 => {
                let step = self.choose.near(0, 3);
                let view = axis.filter(|_| step > 0).map(|axis| sliced(shape, axis, [start, stop, step]));
                // SAFETY: see the module's comment.
                let call = |tensor| unsafe { ac_tensor_slice(tensor, dim, start, stop, step) };
                self.edit("ac_tensor_slice", tensor, &(dim, start, stop, step), (view, true), call);
            }
            1 => {
                let view = axis.and_then(|axis| selected(shape, axis, start));
                // SAFETY: see the module's comment.
                let call = |tensor| unsafe { ac_tensor_select(tensor, dim, start) };
                self.edit("ac_tensor_select", tensor, &(dim, start), (view, true), call);
            }
            2 => {
                let mut dims: Vec<_> = self.choose.shuffled(shape.len()).into_iter().map(|dim| dim as i32).collect();
                if self.choose.one_in(4) {
                    dims.truncate(self.choose.below(dims.len() + 1));
                    dims.push(dim);
                }
                // SAFETY: see the module's comment.
                let call = |tensor| unsafe { ac_tensor_permute(tensor, dims.as_ptr(), dims.len()) };
                self.edit("ac_tensor_permute", tensor, &dims, (permuted(&shape, &dims), true), call);
            }
            _ => {
                let sizes = self.regrouped(&shape);
                // Only a row-major tensor is sure to need no copy.
                let is_sure = original.is_some_and(|it| it.strides == describe(0, it.dtype, &shape, None).strides);
                // SAFETY: see the module's comment.
                let call = |tensor| unsafe { ac_tensor_reshape(tensor, sizes.len() as i32, sizes.as_ptr()) };
                self.edit("ac_tensor_reshape", tensor, &sizes, (reshaped(shape, sizes.clone()), is_sure), call);
            }
        }
    }

    /// Sizes that mostly hold as many elements as `shape`.
    fn regrouped(&mut self, shape: &[i64]) -> Vec<i64> {
        let mut sizes = Vec::<i64>::new();
        for &size in shape {
            match (self.choose.below(8), sizes.last_mut()) {
                (0..3, Some(last)) => *last = last.wrapping_mul(size),
                (3 | 4, _) if size % 2 == 0 => sizes.extend([size / 2, 2]),
                (5, _) => sizes.extend([1, size]),
                (6, _) => sizes.push(self.choose.near(-1, -1)),
                _ => sizes.push(size),
            }
        }
        sizes
    }

    fn edit(
        &mut self,
        name: &'static str,
        tensor: Argument,
        parameters: &dyn Debug,
        (view, is_sure): (Option<View>, bool),
        call: impl FnOnce(*mut ac_tensor) -> ac_status,
    ) {
        let (old, pointer) = (self.world.valid(tensor), self.world.pointer(tensor));
        let (is_possible, details) = (old.is_some() && view.is_some(), (old, parameters));
        let verdict = if is_possible && !is_sure { Verdict::Either } else { is_possible.into() };
        if self.call(name, verdict, &details, || call(pointer)) {
            let (old, (shape, source)) = (old.unwrap(), view.unwrap());
            let new = self.world.valid(tensor).unwrap_or_else(|| panic!("{name} spoilt {details:?}"));
            assert_eq!((new.sizes(), new.dtype, new.handle), (&shape[..], old.dtype, old.handle), "{name} {details:?}");
            for index in spread(elements(&shape), 64).into_iter().map(|position| index_at(&shape, position)) {
                assert_eq!(
                    new.address(&index),
                    old.address(&source(index[..shape.len()].to_vec())),
                    "{name} {details:?}"
                );
            }
        }
    }
}

fn sliced(mut shape: Vec<i64>, (dim, size): (usize, i64), [start, stop, step]: [i64; 3]) -> View {
    let [start, stop] = [start, stop].map(|at| if at < 0 { (at + size).max(0) } else { at.min(size) });
    shape[dim] = if stop > start { (stop - start - 1) / step + 1 } else { 0 };
    let source = move |mut index: Vec<i64>| {
        index[dim] = start + index[dim] * step;
        index
    };
    (shape, Box::new(source))
}

fn selected(mut shape: Vec<i64>, (dim, size): (usize, i64), at: i64) -> Option<View> {
    shape.remove(dim);
    let source = move |index: Vec<i64>| [&index[..dim], &[at.rem_euclid(size)], &index[dim..]].concat();
    (-size..size).contains(&at).then(|| (shape, Box::new(source) as _))
}

fn permuted(shape: &[i64], dims: &[i32]) -> Option<View> {
    let dims = dimensions(dims, shape.len()).filter(|dims| dims.len() == shape.len())?;
    let sizes = dims.iter().map(|&dim| shape[dim]).collect();
    let source = move |index: Vec<i64>| {
        let mut old = index.clone();
        dims.iter().zip(index).for_each(|(&dim, at)| old[dim] = at);
        old
    };
    Some((sizes, Box::new(source)))
}

fn reshaped(old: Vec<i64>, mut sizes: Vec<i64>) -> Option<View> {
    let unknown = sizes.iter().position(|&size| size == -1).inspect(|&dim| sizes[dim] = 1);
    let known = countable(&sizes, 1).then(|| elements(&sizes))?;
    if let Some(dim) = unknown {
        sizes[dim] = elements(&old).checked_div(known)?;
    }
    let (fits, shape) = (elements(&sizes) == elements(&old), sizes.clone());
    let source = move |index: Vec<i64>| {
        let position = index.iter().zip(&sizes).fold(0, |position, (at, size)| position * size + at);
        index_at(&old, position).to_vec()
    };
    fits.then(|| (shape, Box::new(source) as _))
}
