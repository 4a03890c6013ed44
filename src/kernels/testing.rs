//! Tensors with random values and strides, for comparing kernels with plain f64 loops.

use crate::dtype::DType;
use crate::simd::Isa;
use crate::tensor::registry::{self, Entry, Handle, Role};
use crate::tensor::{Axis, Dims, Layout, Shape, View, ViewMut};
use fastrand::Rng;

pub const FLOATS: [DType; 3] = [DType::F32, DType::Bf16, DType::F16];

/// The kernels to test: all that the CPU has, or those that `AC_TEST_ISA` lists, which it then must have.
pub fn isas() -> Vec<Isa> {
    let Ok(names) = std::env::var("AC_TEST_ISA") else { return Isa::supported().collect() };
    let find = |name| Isa::supported().find(|isa| isa.name() == name && (name != "amx" || isa.native().is_some()));
    names.split(',').map(|name| find(name).unwrap_or_else(|| panic!("this CPU cannot run {name}"))).collect()
}

/// Runs `test` on each set of kernels with `count` seeds. `AC_TEST_SEED` picks other seeds, and `AC_TEST_PERCENT`
/// scales their number, for emulators.
pub fn for_cases(count: u64, test: impl Fn(Isa, &mut Rng)) {
    let number = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().unwrap());
    let first = number("AC_TEST_SEED").unwrap_or(0) * 1_000_000;
    for isa in isas() {
        for seed in first..first + (count * number("AC_TEST_PERCENT").unwrap_or(100)).div_ceil(100) {
            let outcome =
                std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| test(isa, &mut Rng::with_seed(seed))));
            assert!(outcome.is_ok(), "case {seed} failed on {}", isa.name());
        }
    }
}

/// Whether the tests were asked to be brief.
pub fn is_emulated() -> bool {
    std::env::var_os("AC_TEST_PERCENT").is_some()
}

/// A view that is frozen while this lives.
pub struct Frozen<'a> {
    pub view: View<'a>,
    handle: Handle,
}

impl<'a> Frozen<'a> {
    pub fn new(mut view: View<'a>) -> Self {
        let handle = registry::register(Role::Frozen, view.bytes(), |_| ()).unwrap();
        Entry::vouch_for(handle, "a test", &mut view).unwrap();
        Self { view, handle }
    }
}

impl Drop for Frozen<'_> {
    fn drop(&mut self) {
        registry::free(self.handle);
    }
}

pub fn pick<T: Copy>(rng: &mut Rng, options: &[T]) -> T {
    options[rng.usize(..options.len())]
}

/// A size up to `limit`, most often beside the edge of a vector, a tile or a chunk.
pub fn size(rng: &mut Rng, limit: usize) -> usize {
    let edge = pick(rng, &[1, 2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256, 512, 1024]) + rng.usize(..3) - 1;
    if edge == 0 || edge > limit || rng.u8(..4) == 0 { rng.usize(1..=limit) } else { edge }
}

/// Every index of `shape`, in row-major order.
pub fn indices(shape: &[usize]) -> impl Iterator<Item = Dims<usize>> {
    (0..shape.iter().product()).map(move |mut flat: usize| {
        let mut index = Dims::of(shape);
        for each in index.iter_mut().rev() {
            (*each, flat) = (flat % *each, flat / *each);
        }
        index
    })
}

/// A tensor amid bytes that are NaN in every dtype.
pub struct Sample {
    bytes: Vec<u8>,
    /// Bytes before the first element's range, which may misalign it.
    margin: usize,
    first: isize,
    dtype: DType,
    layout: Layout,
}

impl Sample {
    /// NaNs in a random layout: row-major, or permuted with gaps and reversed dimensions.
    pub fn nans(rng: &mut Rng, dtype: DType, shape: &[usize]) -> Self {
        let (style, mut order) = (rng.u8(..6), (0..shape.len()).collect::<Vec<_>>());
        if style >= 2 {
            rng.shuffle(&mut order);
        }
        let mut layout = Layout::row_major(&Shape::of(shape));
        let (mut span, mut first) = (1, 0);
        for &dim in order.iter().rev() {
            let stride = span * if style == 4 { rng.isize(1..=2) } else { 1 };
            span = stride * shape[dim].max(1) as isize + if style == 4 { rng.isize(0..3) } else { 0 };
            let reversed = style == 5 && rng.bool();
            layout.strides[dim] = if reversed { -stride } else { stride };
            first += if reversed { stride * shape[dim].saturating_sub(1) as isize } else { 0 };
        }
        let margin = 64 + usize::from(style == 1);
        Self { bytes: vec![0xff; span as usize * dtype.size() + 2 * margin], margin, first, dtype, layout }
    }

    /// NaNs without gaps, whose dimensions lie in this `order`, from the outermost on.
    pub fn dense(dtype: DType, shape: &[usize], order: &[usize]) -> Self {
        let (layout, margin) = (Layout::dense(&Shape::of(shape), order.iter().copied()), 65);
        Self { bytes: vec![0xff; layout.shape.elements() * dtype.size() + 2 * margin], margin, first: 0, dtype, layout }
    }

    pub fn from_fn(rng: &mut Rng, dtype: DType, shape: &[usize], value: impl FnMut(&[usize]) -> f64) -> Self {
        Self::nans(rng, dtype, shape).filled(value)
    }

    pub fn filled(mut self, mut value: impl FnMut(&[usize]) -> f64) -> Self {
        let view = self.view_mut();
        indices(view.shape()).for_each(|index| element(&view, &index).set(0, value(&index)));
        self
    }

    /// Values between -2 and 2.
    pub fn random(rng: &mut Rng, dtype: DType, shape: &[usize]) -> Self {
        let mut values = rng.fork();
        Self::from_fn(rng, dtype, shape, |_| values.f64() * 4.0 - 2.0)
    }

    fn whole(&self) -> Layout {
        Layout::row_major(&Shape::of(&[(self.bytes.len() - self.margin) / self.dtype.size()]))
    }

    pub fn view(&self) -> View<'_> {
        View::over(&self.bytes[self.margin..], self.dtype, self.whole()).restrided(self.first, self.layout)
    }

    pub fn view_mut(&mut self) -> ViewMut<'_> {
        let whole = self.whole();
        ViewMut::over_mut(&mut self.bytes[self.margin..], self.dtype, whole).restrided(self.first, self.layout)
    }

    /// The values in row-major order, after rounding to `dtype`.
    pub fn values_as(&self, dtype: DType) -> Vec<f64> {
        let view = self.view();
        indices(view.shape()).map(|index| dtype.round(at(&view, &index) as f32).into()).collect()
    }

    /// The values of an output in row-major order. Panics if a byte around them was written.
    pub fn into_values(mut self) -> Vec<f64> {
        let (ones, dtype) = ([0xff; 8], self.dtype);
        let nan = View::over(&ones, dtype, Layout::default());
        let view = self.view_mut();
        let take = |index: Dims<usize>| {
            let value = element(&view, &index).exact(0);
            element(&view, &index).copy_from(&element(&nan, &[]));
            value
        };
        let values = indices(view.shape()).map(take).collect();
        assert!(self.bytes.iter().all(|&byte| byte == 0xff), "a byte outside the output was written");
        values
    }
}

fn element<'a, A: Copy>(view: &View<'a, A>, index: &[usize]) -> crate::tensor::Row<'a, A> {
    let offset = index.iter().zip(view.layout().strides.iter()).map(|(&at, &stride)| at as isize * stride).sum();
    view.matrix(offset, Axis::UNIT, Axis::UNIT).row(0)
}

/// The stored value at `index`, in which a dimension of size 1 may have any value.
pub fn at(view: &View, index: &[usize]) -> f64 {
    element(view, index).exact(0)
}

/// Asserts that `got` is what rounding some value within `slack` of `exact` to `dtype` gives.
#[track_caller]
pub fn assert_rounded(got: f64, exact: f64, slack: f64, dtype: DType) {
    let [low, high] = [exact - slack, exact + slack].map(|bound| f64::from(dtype.round(bound as f32)));
    assert!(
        (low..=high).contains(&got) || (got.is_nan() && exact.is_nan()),
        "{got} for {exact} within {slack} in {dtype}"
    );
}
