//! Shortcuts for dense tensors. The time of a small call would otherwise go on being ready for any strides.
//!
//! Each gives what the operation itself would. On any doubt or fault it declines, having changed nothing, and leaves
//! the call and its message to the operation.

use crate::autocast::{Op, scope};
use crate::dtype::DType;
use crate::kernels::prelu;
use crate::kernels::product::tiny::{Route, Tiny};
use crate::simd::Isa;
use crate::tensor::registry::{Entry, Handle};
use crate::tensor::{Dense, Frozen, MatrixMut, PendingResult, RowMut, Write};

/// The right operand of a product.
pub struct Weight<'a> {
    pub stored: Dense<'a>,
    /// Whether the operand is the transpose of that.
    pub is_turned: bool,
    pub frozen: Option<Frozen>,
}

pub struct Output<'a> {
    /// What the descriptor describes, unless it is zeroed.
    pub tensor: Option<Dense<'a, Write>>,
    /// If that is a result, which is to be replaced.
    pub earlier: Option<Entry>,
}

/// What a shortcut did, and so what changes in the descriptor of its output.
pub enum Done<'a> {
    /// It wrote the caller's memory.
    Written,
    /// It wrote a result over one of the same shape and dtype.
    Renewed(Handle),
    /// It made another row-major result. The shape is all the sizes but the last, and that.
    Stored { data: *mut u8, dtype: DType, shape: (&'a [usize], usize), handle: Handle },
}

/// The one dtype that the policy for `op` gives inputs of these.
#[inline(always)]
fn one_dtype<const N: usize>(op: Op, inputs: [DType; N]) -> Option<DType> {
    let (first, mut same, mut wide) = (inputs[0], true, false);
    for input in inputs {
        (same, wide) = (same & (input == first), wide | (input == DType::F64));
    }
    if wide {
        return None;
    }
    scope::cast(op, first, if same { first } else { DType::F32 }).or(same.then_some(first))
}

/// The inputs that there are, and whether the output may replace the first, element for element.
type Inputs<'a, const N: usize> = ([Option<&'a Dense<'a>>; N], bool);

/// Whether an output in `dtype` can take `len` bytes from `start`.
#[inline(always)]
fn is_clear<const N: usize>((inputs, in_step): Inputs<N>, start: usize, len: usize, dtype: DType) -> bool {
    for i in 0..N {
        let Some(input) = inputs[i] else { continue };
        let bytes = input.bytes();
        let replaced = i == 0 && in_step && bytes.start == start && input.dtype().size() == dtype.size();
        if !(bytes.end <= start || start + len <= bytes.start || replaced) {
            return false;
        }
    }
    true
}

impl Output<'_> {
    /// Has `kernel` write the elements of a result, which is a matrix of `size`.
    #[inline(always)]
    fn write<'a, const N: usize>(
        &self,
        (dtype, shape, size): (DType, (&'a [usize], usize), [usize; 2]),
        (inputs, in_step): Inputs<N>,
        kernel: impl FnOnce(RowMut) -> Option<()>,
    ) -> Option<Done<'a>> {
        if let Some(tensor) = &self.tensor {
            let (bytes, (&last, leading)) = (tensor.bytes(), tensor.shape().split_last()?);
            let fits =
                last == shape.1 && leading.len() == shape.0.len() && leading.iter().zip(shape.0).all(|(a, b)| a == b);
            let takes = match &self.earlier {
                Some(entry) => tensor.dtype() == dtype && entry.can_renew(tensor.bytes()),
                None => tensor.dtype() == dtype || tensor.dtype() == DType::F32,
            };
            if fits && takes && is_clear((inputs, in_step), bytes.start, bytes.len(), tensor.dtype()) {
                kernel(tensor.all())?;
                return Some(self.earlier.map_or(Done::Written, |entry| Done::Renewed(entry.renew())));
            }
            self.earlier?;
        }
        let bytes =
            size[0].checked_mul(size[1])?.checked_mul(dtype.size()).filter(|&it| isize::try_from(it).is_ok())?;
        let pending =
            PendingResult::new(self.earlier, bytes, |start, len| is_clear((inputs, in_step), start, len, dtype))
                .ok()?;
        kernel(pending.matrix(dtype, [1, size[0] * size[1]]).row(0))?;
        let (data, handle) = pending.commit();
        Some(Done::Stored { data, dtype, shape, handle })
    }
}

#[inline(always)]
pub fn prelu<'a>(input: &Dense<'a>, weight: &Dense, out: &Output) -> Option<Done<'a>> {
    let (dtype, (&last, leading)) =
        (one_dtype(Op::Prelu, [input.dtype(), weight.dtype()])?, input.shape().split_last()?);
    let slopes = weight.matrix([1, weight.elements()]).cast(dtype);
    let (size, slopes, images) = match (input.shape(), weight.shape()) {
        (_, [] | [1]) => ([1, input.elements()], slopes, 1),
        ([batch, channels, plane @ ..], [count]) if channels == count => match plane.iter().product() {
            1 => ([*batch, *channels], slopes, 1),
            plane => ([batch * channels, plane], slopes.transposed(), *batch),
        },
        _ => return None,
    };
    let isa = Isa::current();
    if !prelu::is_small(isa, size, images) {
        return None;
    }
    out.write(
        (dtype, (leading, last), size),
        ([Some(input), Some(weight)], true),
        #[inline(always)]
        |out| {
            prelu::small(isa, input.matrix(size).cast(dtype), slopes, out.shaped(size));
            Some(())
        },
    )
}

/// Matmul or linear. With a slope, a PReLU follows. If its route is worth keeping, it leaves that in `kept`.
#[inline(always)]
pub fn product<'a>(
    isa: Isa,
    op: Op,
    (a, weight): (&Dense<'a>, &Weight),
    [bias, slope]: [Option<Dense>; 2],
    out: &Output,
    kept: &mut Option<Route>,
) -> Option<Done<'a>> {
    let (b, is_transposed) = (&weight.stored, weight.is_turned != (op == Op::Linear));
    let &[height, width] = b.shape().try_into().ok()?;
    let [depth, cols] = if is_transposed { [width, height] } else { [height, width] };
    let (bias, slope, (&last, leading)) = (bias.as_ref(), slope.as_ref(), a.shape().split_last()?);
    let dtype = one_dtype(op, [a.dtype(), b.dtype(), bias.map_or(b.dtype(), Dense::dtype)])?;
    if last != depth || bias.is_some_and(|bias| !matches!(bias.shape(), [count] if *count == cols)) {
        return None;
    }
    let rows = if let [rows] = leading { *rows } else { a.elements() / depth };
    if let Some(slope) = slope {
        let fits = matches!((slope.shape(), leading), ([] | [1], _)) || (slope.shape() == [cols] && leading.len() == 1);
        if !fits || one_dtype(Op::Prelu, [dtype, slope.dtype()])? != dtype || !prelu::is_small(isa, [rows, cols], 1) {
            return None;
        }
    }
    out.write(
        (dtype, (leading, cols), [rows, cols]),
        ([Some(a), Some(b), bias, slope], false),
        #[inline(always)]
        |out| {
            if slope.is_some() && out.format().dtype != dtype {
                return None;
            }
            let (size, frozen, bias) = ([rows, cols, depth], weight.frozen, bias.map(|bias| bias.all().cast(dtype)));
            let (a, b) = (a.all().cast(dtype), b.all().cast(dtype));
            let tiny = Tiny { dtype, size, a, b, is_transposed, frozen, bias, out };
            tiny.multiply(isa, kept).ok()?;
            if let Some(slope) = slope {
                activate(slope, out.shaped([rows, cols]));
            }
            Some(())
        },
    )
}

/// PReLU in place, with one slope or one for each column.
#[inline(never)]
pub fn activate(slope: &Dense, out: MatrixMut) {
    let slopes = slope.matrix([1, slope.elements()]).cast(out.dtype());
    let out = out.flattened().filter(|_| slope.elements() == 1).unwrap_or(out);
    prelu::small(Isa::current(), out.reading(), slopes, out);
}
