//! Where a micro kernel sends a tile, straight from its registers.

mod columns;
mod far;

use super::finish::add;
use super::method::{Method, Vector};
use crate::dtype::{DType, with_dtype};
use crate::simd::cpu::{self, LINE};
use crate::simd::{MAX_LANES, Simd, each, hidden, prefetch_lines, unrolled};
use crate::tensor::{Format, Matrix, MatrixMut};
use columns::Columns;
pub use far::FarLines;

/// The fewest sums of a task that are worth [`FarLines`]. Fewer stay in the second-level cache.
const FAR_SUMS: usize = 32 << 10;
/// The same of its rows. Fewer wait for the right operand instead.
const FAR_ROWS: usize = 64;

/// The addresses of matrices with adjacent columns. Whoever runs a kernel vouches for their size.
#[derive(Clone, Copy)]
pub struct Sink {
    out: *mut u8,
    /// Strides are in bytes.
    out_stride: isize,
    dtype: DType,
    /// See [`Columns::last`].
    last: u8,
    /// Whether tiles ask for their [`FarLines`].
    is_far: bool,
    /// Whether the rows of `out` are the columns of its tiles, and the bias runs along them. There is then no carry.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    is_turned: bool,
    /// The total of the chunks so far and a row of biases, in f32, or null.
    carry: *const u8,
    carry_stride: isize,
    bias: *const f32,
}

impl Sink {
    /// Rows that are `stride` elements apart. Only a kernel that specialises can store other than f32.
    #[inline(always)]
    pub fn at(out: *mut u8, dtype: DType, stride: isize) -> Self {
        let (out_stride, null) = (stride.wrapping_mul(dtype.size() as isize), std::ptr::null());
        Self {
            out,
            out_stride,
            dtype,
            last: MAX_LANES as u8,
            is_far: false,
            is_turned: false,
            carry: null,
            carry_stride: 0,
            bias: null.cast(),
        }
    }

    #[inline(always)]
    pub fn of(out: &MatrixMut) -> Self {
        Self::at(out.adjacent().data(), out.dtype(), out.rows().stride)
    }

    /// For the transposed product. Only the slim kernel of AVX-512 takes such a sink.
    #[inline(always)]
    pub fn turned(out: &MatrixMut) -> Self {
        Self { is_turned: true, ..Self::of(out) }
    }

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    pub fn is_turned(&self) -> bool {
        self.is_turned
    }

    #[inline(always)]
    pub fn with_carry(self, carry: Option<&Matrix>) -> Self {
        let Some(carry) = carry else { return self };
        let carry = carry.adjacent().known_as(Format::plain(DType::F32));
        Self { carry: carry.data(), carry_stride: carry.rows().stride.wrapping_mul(4), ..self }
    }

    #[inline(always)]
    pub fn with_bias(self, bias: *const f32) -> Self {
        Self { bias, ..self }
    }

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    pub fn has_carry(&self) -> bool {
        !self.carry.is_null()
    }

    /// For a part of a task whose output has this size.
    #[inline(always)]
    pub fn in_task_of(self, [rows, cols]: [usize; 2]) -> Self {
        Self { is_far: rows >= FAR_ROWS && rows * cols >= FAR_SUMS && cpu::gains_from_fetching_sums(), ..self }
    }

    /// For tiles that end so many columns short of whole vectors, on an engine that [masks](super::engine::Engine::masks).
    #[inline(always)]
    pub fn short_by(self, padding: usize) -> Self {
        Self { last: (MAX_LANES - padding) as u8, ..self }
    }

    /// The same from a later row and column.
    #[inline(always)]
    pub fn moved(self, row: usize, col: usize) -> Self {
        let out = self.out.wrapping_offset(self.out_stride.wrapping_mul(row as isize));
        let carry = self.carry.wrapping_offset(self.carry_stride.wrapping_mul(row as isize)).wrapping_add(4 * col);
        let carry = if self.carry.is_null() { self.carry } else { carry };
        let bias = if self.bias.is_null() { self.bias } else { self.bias.wrapping_add(col) };
        Self { out: out.wrapping_add(col * self.dtype.size()), carry, bias, ..self }
    }

    /// How many bytes into `out` it starts, and how many columns it is [short by](Self::short_by).
    #[inline(always)]
    pub fn place_in(&self, out: &MatrixMut) -> (isize, usize) {
        (self.out.addr().wrapping_sub(out.data().addr()) as isize, MAX_LANES - usize::from(self.last))
    }

    /// For a kernel that only writes f32 sums, row after row without gaps.
    #[cfg(target_arch = "aarch64")]
    #[inline(always)]
    pub fn sums(&self) -> *mut f32 {
        self.out.cast()
    }

    /// For a kernel that finishes its own tiles, unless there is a carry: the dtype, the bias or null, the rows from
    /// `top` on, which are to be stored in order, and their lanes.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    pub fn without_carry(&self, top: usize) -> Option<(DType, *const f32, Rows, usize)> {
        self.carry.is_null().then(|| (self.dtype, self.bias, self.out_rows([top, 0], self.dtype), self.last.into()))
    }

    /// What a tile is to ask for in its turns. If that is nothing, it [asks for the carry](Self::fetch_carry).
    #[inline(always)]
    pub fn prepare<M: Method, const ROWS: usize, const N: usize>(&self, corner: [usize; 2]) -> FarLines {
        if const { FarLines::suit::<M>(ROWS, N) } && self.is_far {
            return FarLines::of::<ROWS>(self, corner);
        }
        self.fetch_carry::<M, ROWS, N>(corner);
        FarLines::NONE
    }

    /// Asks for a tile's carry, which it would otherwise wait for at its end. That of a few rows is never far.
    #[inline(always)]
    pub fn fetch_carry<M: Method, const ROWS: usize, const N: usize>(&self, [top, left]: [usize; 2]) {
        if const { M::Simd::SPECIALISES && ROWS > 4 } && !self.carry.is_null() {
            let (mut carry, mut to_do) = (self.carry_rows([top, left]), ROWS);
            while to_do > 0 {
                prefetch_lines::<1>(carry.next(), (4 * N * M::Simd::LANES).div_ceil(LINE));
                // Unrolled, this would be a twentieth of a kernel's code.
                to_do = hidden!(reg, to_do - 1);
            }
        }
    }

    /// Finishes a tile, whose panels are `apart` columns from each other. Its rows are stored in order, so they may
    /// overlap.
    ///
    /// # Safety
    /// The matrices and the bias have the tile's elements, and the output's dtype is f32 or one that `M` may compute in.
    #[inline(always)]
    pub unsafe fn take<M: Method, const ROWS: usize, const N: usize>(
        &self,
        s: M::Simd,
        mut sums: [[Vector<M>; N]; ROWS],
        [top, left]: [usize; 2],
        apart: usize,
    ) {
        let columns = Columns { vectors: N, apart, last: self.last.into() };
        // SAFETY: every load and store is of the tile's elements.
        unsafe {
            if const { M::Simd::SPECIALISES } && !self.carry.is_null() {
                let mut carry = self.carry_rows([top, left]);
                unrolled!(ROWS, at most 12, |row| {
                    sums[row] = add(s, reordered::<M, N>(s, columns.load(s, carry.next()), false), sums[row]);
                });
            }
            // The instruction for pairs flushes its sums, and adding a normal bias makes none subnormal.
            let mut is_normal = self.carry.is_null();
            if const { M::Simd::SPECIALISES } && !self.bias.is_null() {
                let bias = reordered::<M, N>(s, columns.load(s, self.bias.add(left).cast()), false);
                is_normal = M::PAIRS && is_normal && s.are_normal(&bias);
                unrolled!(ROWS, at most 12, |row| sums[row] = add(s, sums[row], bias));
            }
            let dtype = match M::FORMAT.dtype {
                _ if !M::Simd::SPECIALISES || self.dtype == DType::F32 => DType::F32,
                DType::F32 => self.dtype,
                half => half,
            };
            with_dtype!(dtype, |DTYPE| {
                let mut out = self.out_rows([top, left], DTYPE);
                if const { M::PAIRS && matches!(DTYPE, DType::Bf16) } {
                    return columns.store_converted(s, out, sums, is_normal);
                }
                if const { N == 1 && matches!(DTYPE, DType::Bf16) } {
                    let halves: [_; ROWS] = s.narrow_each_bf16(each!(s, |row| sums[row][0]));
                    return unrolled!(ROWS, at most 12, |row| columns.store_half(s, out.next(), 0, halves[row]));
                }
                unrolled!(ROWS, at most 12, |row| match M::SPLITS && DTYPE == DType::Bf16 {
                    true => columns.store_split(s, out.next(), sums[row]),
                    false => columns.store(s, out.next(), DTYPE, reordered::<M, N>(s, sums[row], true)),
                });
            });
        }
    }

    /// Whether rows of so many columns follow each other, and there is no carry.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    pub fn is_dense(&self, cols: usize) -> bool {
        self.carry.is_null() && self.out_stride == (cols * self.dtype.size()) as isize
    }

    /// Finishes a vector's worth of rows from `top` on, whose one or two columns are each a vector.
    ///
    /// # Safety
    /// The sink [is dense](Self::is_dense), and it and its bias have those rows and columns.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    pub unsafe fn take_columns<S: Simd>(&self, s: S, mut sums: [S::F; 2], cols: usize, top: usize) {
        // SAFETY: every load and store is of those elements.
        unsafe {
            if !self.bias.is_null() {
                sums = each!(s, |col| s.add(sums[col], s.load_splat(self.bias.add(col.min(cols - 1)).cast())));
            }
            let (out, values) =
                (self.out_rows([top, 0], self.dtype).next(), if cols == 1 { sums } else { s.zip(sums) });
            with_dtype!(self.dtype, |DTYPE| {
                s.store_as(DTYPE, out, values[0]);
                if cols > 1 {
                    s.store_as(DTYPE, out.add(S::LANES * DTYPE.size()), values[1]);
                }
            });
        }
    }

    /// Finishes a vector of each row of the output, from its column `left` on.
    ///
    /// # Safety
    /// The sink [is turned](Self::turned), and it and its bias have those rows and columns.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    pub unsafe fn take_turned<S: Simd>(&self, s: S, sums: &[S::F], left: usize) {
        // SAFETY: every load and store is of those elements.
        unsafe {
            // Adding this leaves every value as it is, and a zero's sign too.
            let bias = if self.bias.is_null() { s.splat(-0.0) } else { s.load(self.bias.add(left).cast()) };
            with_dtype!(self.dtype, |DTYPE| {
                let (mut out, mut row) = (self.out_rows([0, left], DTYPE), 0);
                while row < sums.len() {
                    s.store_as(DTYPE, out.next(), s.add(sums[row], bias));
                    row = hidden!(reg, row + 1);
                }
            });
        }
    }

    /// Finishes some rows of sums from memory, where each is two vectors long.
    ///
    /// # Safety
    /// The sums are readable to a whole vector, the matrices and the bias have these rows and columns, and the output is f32
    /// or bf16.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    pub unsafe fn take_rows<S: Simd>(&self, s: S, sums: *const u8, [rows, cols]: [usize; 2]) {
        let vector = 4 * S::LANES;
        // SAFETY: every load and store is of those elements.
        unsafe {
            if cols == 2 * S::LANES {
                let columns = Columns { vectors: 2, apart: 0, last: S::LANES };
                // Adding this leaves every value as it is, and a zero's sign too.
                let bias = if self.bias.is_null() { [s.splat(-0.0); 2] } else { columns.load(s, self.bias.cast()) };
                let (mut carry, mut out) = (self.carry_rows([0, 0]), self.out_rows([0, 0], self.dtype));
                for row in 0..rows {
                    let mut values = columns.load(s, sums.add(2 * vector * row));
                    if !self.carry.is_null() {
                        values = add(s, columns.load(s, carry.next()), values);
                    }
                    match (self.dtype, add(s, values, bias)) {
                        (DType::Bf16, values) => s.store(out.next(), s.narrow_twos_bf16(values)[0]),
                        (_, values) => columns.store(s, out.next(), DType::F32, values),
                    }
                }
                return;
            }
            for left in (0..cols.div_ceil(S::LANES)).map(|index| index * S::LANES) {
                let count = S::LANES.min(cols - left);
                let (mut carry, mut out) = (self.carry_rows([0, left]), self.out_rows([0, left], self.dtype));
                let bias =
                    if self.bias.is_null() { s.splat(-0.0) } else { s.load_some(self.bias.add(left).cast(), count) };
                for row in 0..rows {
                    let mut value = s.load(sums.add(2 * vector * row + 4 * left));
                    if !self.carry.is_null() {
                        value = s.add(s.load_some(carry.next(), count), value);
                    }
                    match (self.dtype, s.add(value, bias)) {
                        (DType::Bf16, value) => s.store_some_half(out.next(), count, s.narrow_bf16(value)),
                        (_, value) => s.store_some(out.next(), count, value),
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn carry_rows(&self, [top, left]: [usize; 2]) -> Rows {
        Rows::new(self.carry, self.carry_stride, top, 4 * left)
    }

    /// `dtype` is the output's, which a kernel may know as a constant.
    #[inline(always)]
    fn out_rows(&self, [top, left]: [usize; 2], dtype: DType) -> Rows {
        Rows::new(self.out, self.out_stride, top, left * dtype.size())
    }
}

/// The addresses of a tile's rows.
pub struct Rows {
    next: *mut u8,
    stride: isize,
}

impl Rows {
    #[inline(always)]
    fn new(start: *const u8, stride: isize, top: usize, bytes: usize) -> Self {
        Self { next: start.wrapping_offset(stride.wrapping_mul(top as isize)).wrapping_add(bytes).cast_mut(), stride }
    }

    #[inline(always)]
    pub fn next(&mut self) -> *mut u8 {
        let after = self.next.wrapping_offset(self.stride);
        std::mem::replace(&mut self.next, after)
    }
}

/// A row of a tile in the order of the kernel's sums, or `back` from it.
#[inline(always)]
pub fn reordered<M: Method, const N: usize>(s: M::Simd, mut row: [Vector<M>; N], back: bool) -> [Vector<M>; N] {
    for i in 0..if M::SPLITS { N / 2 } else { 0 } {
        let both = [row[2 * i], row[2 * i + 1]];
        [row[2 * i], row[2 * i + 1]] = if back { s.zip(both) } else { s.unzip(both) };
    }
    row
}
