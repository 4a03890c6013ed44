//! The loads and stores of a tile's rows.

use super::Rows;
use crate::dtype::DType;
use crate::kernels::product::engine::panel_vectors;
use crate::simd::{Simd, each, enter, unrolled};

/// Where the vectors of each row of a tile are.
///
/// # Safety
/// Each method needs those elements from the address that it is given, or from each of the rows, in the dtype that it names.
#[derive(Clone, Copy)]
pub struct Columns {
    pub vectors: usize,
    /// Columns from one of its panels to the next.
    pub apart: usize,
    /// Lanes in the last vector, on a set that [masks](Simd::MASKS). On another it is whole.
    pub last: usize,
}

impl Columns {
    /// How many columns from the first a vector starts.
    #[inline(always)]
    fn place<S: Simd>(self, vector: usize) -> usize {
        vector / panel_vectors::<S>() * self.apart + vector % panel_vectors::<S>() * S::LANES
    }

    #[inline(always)]
    fn is_masked<S: Simd>(self, vector: usize) -> bool {
        S::MASKS && vector + 1 == self.vectors
    }

    /// A row of f32.
    #[inline(always)]
    pub unsafe fn load<S: Simd, const N: usize>(self, s: S, from: *const u8) -> [S::F; N] {
        // SAFETY: the caller's promise.
        each!(s, |v| unsafe {
            let from = from.add(4 * self.place::<S>(v));
            if self.is_masked::<S>(v) { s.load_some(from, self.last) } else { s.load(from) }
        })
    }

    /// One vector of a row of 16 bits.
    #[inline(always)]
    pub unsafe fn store_half<S: Simd>(self, s: S, to: *mut u8, vector: usize, values: S::Half) {
        // SAFETY: the caller's promise.
        unsafe {
            let to = to.add(2 * self.place::<S>(vector));
            if self.is_masked::<S>(vector) {
                s.store_some_half(to, self.last, values)
            } else {
                s.store_half(to, values)
            }
        }
    }

    /// The same of two from an even one, which are in the same panel.
    #[inline(always)]
    unsafe fn store_two<S: Simd>(self, s: S, to: *mut u8, first: usize, values: S::F) {
        // SAFETY: the caller's promise.
        unsafe {
            let to = to.add(2 * self.place::<S>(first));
            if self.is_masked::<S>(first + 1) {
                s.store_some_more_halves(to, self.last, values)
            } else {
                s.store(to, values)
            }
        }
    }

    /// A row of sums in `dtype`.
    #[inline(always)]
    pub unsafe fn store<S: Simd, const N: usize>(self, s: S, to: *mut u8, dtype: DType, row: [S::F; N]) {
        for v in 0..N {
            // SAFETY: the caller's promise.
            unsafe {
                match dtype {
                    DType::Bf16 if v % 2 == 1 => {}
                    DType::Bf16 if v + 1 < N => self.store_two(s, to, v, s.narrow_two_quiet_bf16(row[v], row[v + 1])),
                    DType::Bf16 => self.store_half(s, to, v, s.narrow_bf16(row[v])),
                    DType::F16 => self.store_half(s, to, v, s.narrow_f16(row[v])),
                    _ if self.is_masked::<S>(v) => s.store_some(to.add(4 * self.place::<S>(v)), self.last, row[v]),
                    _ => s.store(to.add(4 * self.place::<S>(v)), row[v]),
                }
            }
        }
    }

    /// A row in bf16, from sums of the even and of the odd columns, which are already where their bf16 go.
    #[inline(always)]
    pub unsafe fn store_split<S: Simd, const N: usize>(self, s: S, to: *mut u8, row: [S::F; N]) {
        // SAFETY: the caller's promise.
        unsafe {
            for i in 0..N / 2 {
                self.store_two(s, to, 2 * i, s.join_bf16(row[2 * i], row[2 * i + 1]));
            }
            if N % 2 == 1 {
                self.store_half(s, to, N - 1, s.narrow_bf16(row[N - 1]));
            }
        }
    }

    /// A tile in bf16, by the CPU's own conversion unless that might flush a value. `is_normal` says that none is subnormal.
    #[inline(always)]
    pub unsafe fn store_converted<S: Simd, const ROWS: usize, const N: usize>(
        self,
        s: S,
        mut out: Rows,
        sums: [[S::F; N]; ROWS],
        is_normal: bool,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            if !(s.are_normal(&[]) && (is_normal || s.are_normal(sums.as_flattened()))) {
                let mut spilled = [[s.zero(); N]; ROWS];
                unrolled!(ROWS, at most 12, |row| spilled[row] = each!(s, |v| s.settle(sums[row][v])));
                return store_each(s, out, spilled.as_flattened(), (N as u8, self.last as u8), self.apart);
            }
            unrolled!(ROWS, at most 12, |row| {
                let to = out.next();
                unrolled!(N.div_ceil(2), at most 4, |two| match (sums[row][2 * two], sums[row].get(2 * two + 1)) {
                    (first, Some(&second)) => self.store_two(s, to, 2 * two, s.narrow_normal_bf16(first, second)),
                    (last, None) => self.store_half(s, to, 2 * two, s.narrow_one_normal_bf16(last)),
                });
            });
        }
    }
}

/// As [`Columns::store_converted`], of any sums. In every kernel, this would be a third of its code. The columns come in
/// registers, as each tile would otherwise store them for it.
#[cold]
#[inline(never)]
unsafe fn store_each<S: Simd>(s: S, mut out: Rows, sums: &[S::F], (vectors, last): (u8, u8), apart: usize) {
    let columns = Columns { vectors: vectors.into(), apart, last: last.into() };
    enter!(s, {
        for row in sums.chunks(columns.vectors) {
            let to = out.next();
            for v in 0..row.len() {
                // SAFETY: the caller's promise.
                unsafe { columns.store_half(s, to, v, s.narrow_bf16(row[v])) };
            }
        }
    });
}
