//! Batches of products, such as attention's.

use super::{dense, product};
use crate::dtype::DType;
use crate::kernels::copy::copy;
use crate::kernels::product::Product;
use crate::kernels::product::batch::{Among, with_items};
use crate::kernels::product::matmul::multiply_on;
use crate::kernels::testing::{FLOATS, Frozen, Sample, at, for_cases, indices, isas, pick, size};
use crate::tensor::{Axis, Layout, Shape, View, ViewMut};
use fastrand::Rng;

/// Small whole numbers make the sums exact. The batch has two loops, as its strides do not let them merge.
#[test]
fn each_product_of_a_batch_has_its_own_operands() {
    for_cases(100, |isa, rng| {
        let (dtype, [m, n, k]) =
            (pick(rng, &FLOATS), pick(rng, &[[7, 80, 70], [20; 3], [140, 12, 100]]).map(|limit| size(rng, limit)));
        let ([outer, inner], mut values) = ([size(rng, 3), size(rng, 4)], rng.fork());
        let shapes = [[m, k], [k, n], [1, n]]
            .map(|[rows, cols]| [pick(rng, &[1, outer, outer]), pick(rng, &[1, inner, inner]), rows, cols]);
        let samples = shapes.map(|shape| {
            let stored = pick(rng, &[dtype, DType::F32]);
            Sample::from_fn(rng, stored, &shape, |_| values.i8(-3..=3).into())
        });
        let [a, b, bias] = samples.each_ref().map(|sample| sample.view().cast(dtype));
        let (frozen, mut out) = (Frozen::new(b), Sample::nans(rng, DType::F32, &[outer, inner, m, n]));
        let product = Product { a: &a, b: pick(rng, &[&b, &frozen.view]), bias: Some(&bias), activation: None, dtype };
        multiply_on(isa, &product, &out.view_mut(), Some(rng.usize(1..4))).unwrap();
        for (index, got) in indices(&[outer, inner, m, n]).zip(out.into_values()) {
            let [outer, inner, row, col] = index[..] else { unreachable!() };
            let sum: f64 = (0..k).map(|i| at(&a, &[outer, inner, row, i]) * at(&b, &[outer, inner, i, col])).sum();
            assert_eq!(got, sum + at(&bias, &index));
        }
    });
}

/// Threads take spans of their depths, or whole products, where they would otherwise cut the rows of a `[K, N]` operand.
#[test]
fn a_few_products_of_a_few_rows_have_the_same_bits_on_any_threads() {
    for_cases(40, |isa, rng| {
        let (dtype, count, [m, n, k]) =
            (pick(rng, &FLOATS), rng.usize(2..=5), [rng.usize(1..=12), rng.usize(64..400), rng.usize(200..1200)]);
        let samples = [[m, k], [k, n], [1, n]].map(|[rows, cols]| {
            let (stored, mut values) = (pick(rng, &[dtype, DType::F32]), rng.fork());
            Sample::dense(stored, &[count, rows, cols], &[0, 1, 2]).filled(|_| values.f64() - 0.5)
        });
        let [a, b, bias] = samples.each_ref().map(|sample| sample.view().cast(dtype));
        let [alone, shared @ ..] = [1, 2, rng.usize(3..=24)].map(|threads| {
            let mut out = Sample::dense(DType::F32, &[count, m, n], &[0, 1, 2]).filled(|_| f64::NAN);
            let product = Product { a: &a, b: &b, bias: Some(&bias), activation: None, dtype };
            multiply_on(isa, &product, &out.view_mut(), Some(threads)).unwrap();
            out.into_values()
        });
        assert!(shared.iter().all(|sums| *sums == alone), "{count} of {m} x {n} x {k} in {dtype} on {}", isa.name());
    });
}

/// The keys and values of such a batch are read in several streams, though each is small.
#[test]
fn a_batch_from_memory_has_the_sums_of_each_product() {
    for_cases(20, |isa, rng| {
        let (dtype, m, tokens) =
            (pick(rng, &FLOATS), pick(rng, &[1, 1, 2, 3, 4, 7, 9]), pick(rng, &[200, 900]) + rng.usize(..260));
        let width = if rng.bool() { 64 } else { rng.usize(60..140) };
        let (batch, is_keys, mut values) = ((1 << 20) / (tokens * width) + 2, rng.bool(), rng.fork());
        let [n, k] = if is_keys { [tokens, width] } else { [width, tokens] };
        let [a, b] = [m * k, n * k].map(|len| dense(dtype, batch * len, || values.i8(-3..=3).into()));
        let mut some = |first: usize, count: usize| {
            let [a, b] = [(&a, [m, k]), (&b, [tokens, width])].map(|(bytes, [rows, cols])| {
                let layout = Layout::row_major(&Shape::of(&[count, rows, cols]));
                View::over(&bytes[first * rows * cols * dtype.size()..], dtype, layout)
            });
            product(isa, rng, [&a, &if is_keys { b.transposed(1, 2) } else { b }], None, dtype, DType::F32)
        };
        for (index, sums) in some(0, batch).chunks(m * n).enumerate() {
            assert!(some(index, 1) == sums);
        }
    });
}

#[test]
fn a_shared_right_operand_counts_once_towards_a_far_batch() {
    let (bytes, mut sums) = (vec![0; 4 << 20], vec![0; 1 << 20]);
    let layout = |shape: [usize; 4]| Layout::row_major(&Shape::of(&shape));
    let (a, out) = (View::over(&bytes, DType::F32, layout([8, 8, 2, 256])), layout([8, 8, 2, 64]));
    let out = ViewMut::over_mut(&mut sums, DType::F32, out);
    for ([outer, inner], is_far) in [([8, 8], true), ([1, 8], false), ([8, 1], false)] {
        let b = View::over(&bytes, DType::F32, layout([outer, inner, 256, 64]));
        let product = Product { a: &a, b: &b, bias: None, activation: None, dtype: DType::F32 };
        assert_eq!(with_items(&product, &out, &|items| items.among) == Among::Far, is_far);
    }
}

#[test]
fn a_frozen_batch_has_one_copy_whether_or_not_its_products_are_one_line() {
    let (bytes, mut sums) = (vec![0; 1 << 10], vec![0; 1 << 10]);
    let layout = Layout::row_major(&Shape::of(&[3, 3, 4, 4]));
    let (a, out) = (View::over(&bytes, DType::F32, layout), ViewMut::over_mut(&mut sums, DType::F32, layout));
    let frozen = Frozen::new(a);
    let copies = [a, a.transposed(0, 1)].map(|a| {
        let product = Product { a: &a, b: &frozen.view, bias: None, activation: None, dtype: DType::F32 };
        with_items(&product, &out, &|items| {
            let copy = items.copy([0; 4], Some(64), &|_, to| to.fill(0)).unwrap();
            (items.batch.unwrap().first.len(), copy.bytes().as_ptr())
        })
    });
    assert_eq!(copies, [(9, copies[0].1), (3, copies[0].1)]);
}

/// The layout of `[batch, heads, tokens, width]` in some cache: with each head's tokens together or each token's heads, and
/// perhaps with room for more.
fn cache(rng: &mut Rng, [batch, heads, tokens, width]: [usize; 4]) -> (Layout, usize) {
    let room = tokens + pick(rng, &[0, 0, 3]);
    let [head, token] = if rng.bool() { [room * width, width] } else { [width, heads * width] };
    let axes = [(batch, heads * room * width + pick(rng, &[0, 2])), (heads, head), (tokens, token), (width, 1)];
    (axes.iter().map(|&(size, stride)| Axis::new(size, stride as isize)).collect(), batch * axes[0].1)
}

/// Small whole numbers make the sums exact. The gaps in the output stay as they were.
#[test]
fn attention_has_the_sums_of_each_head() {
    for_cases(250, |isa, rng| {
        let (dtype, [batch, heads]) = (pick(rng, &FLOATS), [size(rng, 2), pick(rng, &[1, 2, 3, 19])]);
        let [m, tokens] = [pick(rng, &[4, 17, 17, 50]), if heads > 3 { 20 } else { 330 }].map(|limit| size(rng, limit));
        let (width, is_keys) = (if rng.bool() { pick(rng, &[32, 64, 128]) } else { size(rng, 140) }, rng.bool());
        let ([n, k], mut values) = (if is_keys { [tokens, width] } else { [width, tokens] }, rng.fork());
        let samples = [[batch, heads, m, k], [batch, heads, tokens, width], [1, heads, 1, n]].map(|shape| {
            let (stored, (layout, len)) = (if rng.bool() { dtype } else { pick(rng, &FLOATS) }, cache(rng, shape));
            (dense(stored, len, || values.i8(-2..=2).into()), stored, layout)
        });
        let [a, b, bias] =
            samples.each_ref().map(|(bytes, stored, layout)| View::over(bytes, *stored, *layout).cast(dtype));
        let (b, bias) = (if is_keys { b.transposed(2, 3) } else { b }, (rng.u8(..4) == 0).then_some(&bias));
        let (frozen, stored, (layout, len)) =
            (Frozen::new(b), pick(rng, &[dtype, DType::F32]), cache(rng, [batch, heads, m, n]));
        let mut bytes = vec![0xff; (len + 64) * stored.size()];
        let out = ViewMut::over_mut(&mut bytes, stored, layout);
        let product = Product { a: &a, b: pick(rng, &[&b, &b, &b, &frozen.view]), bias, activation: None, dtype };
        multiply_on(isa, &product, &out, Some(pick(rng, &[1, 1, 3]))).unwrap();
        let [rows, cols] = [a, b.transposed(2, 3)]
            .map(|view| indices(view.shape()).map(|index| at(&view, &index)).collect::<Vec<_>>());
        for index in indices(&[batch, heads, m, n]) {
            let head = index[0] * heads + index[1];
            let sum = super::dot(&rows[(head * m + index[2]) * k..][..k], &cols[(head * n + index[3]) * k..][..k]);
            let sum = sum + bias.map_or(0.0, |bias| at(bias, &index));
            assert_eq!(
                at(&out.reading(), &index),
                f64::from(stored.round(sum as f32)),
                "{index:?} of {m} by {n} by {k}"
            );
        }
        let written = bytes.chunks(stored.size()).filter(|bytes| bytes.iter().any(|&byte| byte != 0xff)).count();
        assert_eq!(written, batch * heads * m * n);
    });
}

/// The first step along a shallow key reads some terms that the second reads again.
#[test]
fn an_infinite_key_spoils_no_other_score() {
    let (rng, [heads, tokens]) = (&mut Rng::with_seed(1), [2, 7]);
    for (isa, dtype) in isas().into_iter().flat_map(|isa| FLOATS.map(|dtype| (isa, dtype))) {
        for (m, width, place) in [1, 3].into_iter().flat_map(|m| [0, 5, 6, 7, 15, 31, 37].map(|place| (m, 38, place))) {
            let mut places = 0..;
            let keys = dense(dtype, heads * tokens * width, || {
                if places.next() == Some(4 * width + place) { f64::INFINITY } else { 1.0 }
            });
            let keys = View::over(&keys, dtype, Layout::row_major(&Shape::of(&[heads, tokens, width])));
            let queries = dense(dtype, heads * m * width, || 1.0);
            let queries = View::over(&queries, dtype, Layout::row_major(&Shape::of(&[heads, m, width])));
            let got = product(isa, rng, [&queries, &keys.transposed(1, 2)], None, dtype, DType::F32);
            for (index, got) in indices(&[heads, m, tokens]).zip(got) {
                assert_eq!(got, if index[0] == 0 && index[2] == 4 { f64::INFINITY } else { width as f64 });
            }
        }
    }
}

/// Each dtype rounds this value to another, so a cast that is not the product's shows in either operand.
#[test]
fn operands_are_cast_to_the_dtype_of_the_product_alone() {
    const VALUE: f32 = 2053.0; // 2052 in f16, and 2048 in bf16.
    let rng = &mut Rng::with_seed(1);
    let mixes = || indices(&[3; 3]).map(|index| [0, 1, 2].map(|at| FLOATS[index[at]]));
    for (isa, [left, right, dtype]) in isas().into_iter().flat_map(|isa| mixes().map(move |mix| (isa, mix))) {
        for ([batch, m, n, k], is_turned) in [[2, 1, 8, 64], [2, 5, 8, 64], [1, 1, 256, 32], [2, 2, 64, 96]]
            .into_iter()
            .flat_map(|size| [(size, false), (size, true)])
        {
            // The first term has the value on the left, the second on the right, and the others are zero.
            let operand = |stored, rows: usize, first: [f32; 2]| {
                let mut terms = (0..k).cycle();
                dense(stored, batch * rows * k, || {
                    terms.next().and_then(|at| first.get(at)).map_or(0.0, |&it| it.into())
                })
            };
            let (a, b) = (operand(left, m, [VALUE, 4.0]), operand(right, n, [1.0, VALUE]));
            let layout = |rows| Layout::row_major(&Shape::of(&[batch, rows, k]));
            let (a, along) = (View::over(&a, left, layout(m)), View::over(&b, right, layout(n)).transposed(1, 2));
            let mut across = b.clone();
            let across = ViewMut::over_mut(&mut across, right, Layout::row_major(along.shape()));
            copy(isa, &along, &across);
            let b = if is_turned { along } else { across.reading() };
            let got = product(isa, rng, [&a.cast(dtype), &b.cast(dtype)], None, dtype, DType::F32);
            let [first, second] = [left, right].map(|stored| f64::from(dtype.round(stored.round(VALUE))));
            assert!(got.iter().all(|&sum| sum == first + 4.0 * second), "{left} by {right} in {dtype}: {}", got[0]);
        }
    }
}
