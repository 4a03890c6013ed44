//! Short operands, cast onto the stack.

use crate::dtype::DType;
use crate::kernels::product::method::{Method, Widening};
use crate::kernels::transfer::transfer_rows;
use crate::parallel::carve;
use crate::process::checks::require;
use crate::simd::{Isa, Simd, entry, with_token};
use crate::tensor::{Format, Matrix, MatrixMut, Row, for_spans};

/// The most elements of an operand that is padded, or is packed by a loop that is quick to start.
pub const SHORT: usize = 1024;

/// Fills `to`.
///
/// # Safety
/// As many elements are readable at `from`, in the kernel's format. `Isa` is the one that it was chosen for.
type Kernel = unsafe fn(Isa, from: *const u8, to: &mut [u8]);

/// As [`transfer_rows`] of one row, whose search for a loop takes as long as casting 400 elements. A cast to bf16 is for `vdpbf16ps`, and
/// may flush what that would.
#[derive(Clone, Copy)]
pub struct Cast {
    /// The rarer ones have none.
    kernel: Option<Kernel>,
    isa: Isa,
    from: Format,
    to: DType,
}

impl Cast {
    /// Unless the values are in that dtype as they lie.
    #[inline(always)]
    pub fn needed(isa: Isa, from: Format, to: DType) -> Option<Self> {
        (from != Format::plain(to)).then(|| Self::new(isa, from, to))
    }

    #[inline(never)]
    pub fn new(isa: Isa, from: Format, to: DType) -> Self {
        #[inline(always)]
        fn on<S: Simd>(_: S, from: Format, to: DType) -> Option<Kernel> {
            macro_rules! kernels {
                ($($stored:ident $rounding:ident),*) => {
                    match (from.dtype, from.rounding, to) {
                        $((DType::$stored, DType::$rounding, DType::F32) if const { S::SPECIALISES } => {
                            Some(kernel::<Widening<S, { DType::$stored as u8 }, { DType::$rounding as u8 }>, 4>())
                        })*
                        _ => None,
                    }
                };
            }
            kernels!(F32 F32, F16 F32, Bf16 F32, F32 F16, F32 Bf16)
        }
        #[cfg(target_arch = "x86_64")]
        if crate::simd::avx512::IS_BUILT && isa.has_pairs() && to == DType::Bf16 && from.dtype == DType::F32 {
            return Self { kernel: Some(to_pairs), isa, from, to };
        }
        Self { kernel: with_token!(isa, |s| on(s, from, to)), isa, from, to }
    }

    /// The values, at the front of `space`.
    #[inline(always)]
    pub fn of<'a>(&self, from: &Row, space: &mut &'a mut [u8]) -> Row<'a> {
        let room = carve(space, from.len() * self.to.size());
        self.fill(from, room);
        Matrix::over(room, self.to, [1, from.len()], 0).row(0)
    }

    /// The values at the front of `space`, and then zeros up to `len`. That is at least so many `lanes`, and the zeros are fewer.
    #[inline(always)]
    pub fn padded<'a>(&self, from: &Row, [len, lanes]: [usize; 2], space: &mut &'a mut [u8]) -> &'a [u8] {
        let room = carve(space, len * self.to.size());
        room[(len - lanes) * self.to.size()..].fill(0);
        self.fill(from, &mut room[..from.len() * self.to.size()]);
        room
    }

    /// As [`Cast::of`], and gives the address.
    ///
    /// # Safety
    /// So many elements are readable at `from`, in the format that the cast is from.
    #[inline(always)]
    pub unsafe fn at(&self, from: *const u8, len: usize, space: &mut &mut [u8]) -> *const u8 {
        let room = carve(space, len * self.to.size());
        // SAFETY: the caller's promise.
        self.fill(&unsafe { Row::at(from, self.from, len) }, room);
        room.as_ptr()
    }

    #[inline(always)]
    fn fill(&self, from: &Row, room: &mut [u8]) {
        #[inline(never)]
        fn rarely(cast: &Cast, from: Row, room: &mut [u8]) {
            let size = [1, from.len()];
            transfer_rows(cast.isa, &from.shaped(size), &MatrixMut::over_mut(room, cast.to, size, 0));
        }
        require(from.format() == self.from && room.len() == from.len() * self.to.size());
        match self.kernel {
            // SAFETY: the row was checked to have those elements, and the kernel was chosen for this set.
            Some(kernel) => unsafe { kernel(self.isa, from.address(0), room) },
            None => rarely(self, *from, room),
        }
    }
}

entry!(const fn kernel = widen<M: Method, const VECTORS>(from: *const u8, to: &mut [u8]));

/// # Safety
/// As for [`Kernel`].
#[inline(always)]
unsafe fn widen<M: Method, const VECTORS: usize>(s: M::Simd, from: *const u8, to: &mut [u8]) {
    let len = to.len() / size_of::<f32>();
    // SAFETY: the caller's promise.
    let (from, to) =
        (unsafe { Row::at(from, M::FORMAT, len) }, MatrixMut::over_mut(to, DType::F32, [1, len], 0).row(0));
    for_spans!(M::Simd, len, by VECTORS, |span| to.store(s, span, from.load_quickly(s, span)));
}

/// # Safety
/// As for [`Kernel`]. The set has pairs, and the elements are f32.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
unsafe fn to_pairs(isa: Isa, from: *const u8, to: &mut [u8]) {
    use crate::simd::{avx512::Avx512, cpu::LINE, each};
    let (s, (lines, rest)) = (isa.token::<Avx512>(), to.as_chunks_mut::<LINE>());
    // SAFETY: each line of bf16 has two vectors of the elements, and the rest has as many as it takes.
    unsafe {
        for (at, line) in lines.iter_mut().enumerate() {
            let [first, second] = each!(s, |i| s.load(from.add((2 * at + i) * LINE)));
            s.store(line.as_mut_ptr(), s.narrow_two_flushing(first, second));
        }
        for (at, half) in rest.chunks_mut(LINE / 2).enumerate() {
            let values = s.load_some(from.add((2 * lines.len() + at) * LINE), half.len() / 2);
            s.store_some_half(half.as_mut_ptr(), half.len() / 2, s.narrow_bf16(values));
        }
    }
}
