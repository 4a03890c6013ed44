//! Makes a call, and holds its status and its effects against the model's.

use super::Session;
use super::descriptor::{Descriptor, Index, countable, elements, index_at, overlap};
use super::layouts::{is_dense, kinds, lies_as_promised};
use super::numbers::{Bounds, decode};
use super::reference::Expected;
use super::world::{Argument, Role, Snapshot};
use autocast::ffi::*;
use std::ffi::CStr;
use std::fmt::Debug;

/// The largest result, the most terms in one of its elements, and the most in all.
const MAX_ELEMENTS: i64 = 1 << 17;
const MAX_TERMS: i64 = 1 << 17;
const MAX_WORK: i64 = 1 << 25;
/// The reference is slow, so beyond this many terms it works out only some elements.
const CHECKED_WORK: i64 = 1 << 14;
/// No address space has room for so many elements.
const IMPOSSIBLE: i64 = 1 << 57;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Accept,
    Refuse,
    /// The header leaves it open.
    Either,
}

impl From<bool> for Verdict {
    fn from(is_valid: bool) -> Self {
        if is_valid { Self::Accept } else { Self::Refuse }
    }
}

/// An output, with what the call should make of it.
struct Outcome<'a> {
    slot: usize,
    expected: &'a Expected,
    samples: Vec<(Index, Bounds)>,
    /// The address and the old bits of each element, if the caller gave the memory.
    given: Option<Vec<(usize, u64)>>,
}

/// Positions among `count` that are spread over all, with the first and the last.
pub fn spread(count: i64, most: i64) -> Vec<i64> {
    let scattered = |at: i64| (i128::from(at) * 1_000_000_007 % i128::from(count)) as i64;
    if count <= most { (0..count).collect() } else { (0..most).map(scattered).chain([count - 1]).collect() }
}

impl Session<'_> {
    /// Makes the call, and says whether it succeeded. If it did not, it must have changed nothing.
    pub fn call(
        &mut self,
        name: &'static str,
        verdict: impl Into<Verdict>,
        details: &dyn Debug,
        call: impl FnOnce() -> ac_status,
    ) -> bool {
        self.call_from(&self.world.snapshot(), name, verdict.into(), details, call)
    }

    fn call_from(
        &mut self,
        before: &Snapshot,
        name: &'static str,
        verdict: Verdict,
        details: &dyn Debug,
        call: impl FnOnce() -> ac_status,
    ) -> bool {
        let status = call();
        let counts = self.tally.0.entry(name).or_default();
        *if status == AC_OK { &mut counts.accepted } else { &mut counts.refused } += 1;
        if status == AC_OK {
            assert!(verdict != Verdict::Refuse, "{name} accepted {details:?}");
            return true;
        }
        // SAFETY: the message is a string that lasts until the next failure.
        let message = unsafe { CStr::from_ptr(ac_last_error()) }.to_str().unwrap();
        let is_refusal = (AC_ERR_ARGUMENT..AC_ERR_INTERNAL).contains(&status);
        assert!(is_refusal && verdict != Verdict::Accept, "status {status}, \"{message}\", for {details:?}");
        assert!(message.strip_prefix(name).is_some_and(|cause| cause.len() > 10), "{name} said \"{message}\"");
        assert!(self.world.matches(before), "{name} failed but changed something, for {details:?}");
        false
    }

    /// Calls an operation with one output. `call` gets the pointers to `inputs`, and to the output.
    pub fn operate(
        &mut self,
        name: &'static str,
        inputs: &[Argument],
        parameters: &dyn Debug,
        expected: Option<Expected>,
        call: impl FnOnce(&[*mut ac_tensor], *mut ac_tensor) -> ac_status,
    ) {
        let out = self.output(expected.as_ref(), inputs);
        let results = expected.filter(|_| out.is_some()).map(|expected| vec![expected]);
        self.operate_on(name, inputs, parameters, &[out], results, |inputs, outs| call(inputs, outs[0]));
    }

    /// Calls an operation that has `results` for those `outs` that are not NULL, or else must be refused.
    pub fn operate_on(
        &mut self,
        name: &'static str,
        inputs: &[Argument],
        parameters: &dyn Debug,
        outs: &[Argument],
        results: Option<Vec<Expected>>,
        call: impl FnOnce(&[*mut ac_tensor], &[*mut ac_tensor]) -> ac_status,
    ) {
        let is_read_only = |&out: &Argument| {
            let bytes = self.world.valid(out).filter(|out| self.world.role(out.handle) != Some(Role::Frozen));
            let touches = |bytes| self.world.regions.iter().any(|it| !it.writable && overlap(&it.bytes, &bytes));
            bytes.and_then(|out| out.bytes()).is_some_and(touches)
        };
        if inputs.iter().chain(outs).any(|&it| self.world.is_dangling(it)) || outs.iter().any(is_read_only) {
            return;
        }
        let pairs: Vec<_> = outs.iter().zip(results.iter().flatten()).filter_map(|(&o, it)| Some((o?, it))).collect();
        let mut verdict = Verdict::from(results.is_some() && pairs.iter().all(|&(slot, it)| self.takes(slot, it)));
        if verdict == Verdict::Accept {
            for (_, Expected { shape, terms, .. }) in &pairs {
                let count = elements(shape);
                if count >= IMPOSSIBLE {
                    verdict = Verdict::Refuse;
                } else if count > MAX_ELEMENTS || (count > 0 && (*terms > MAX_TERMS || count * terms > MAX_WORK)) {
                    return;
                } else if verdict == Verdict::Accept && !countable(shape, 8) {
                    verdict = Verdict::Either;
                }
            }
        }
        let outcomes: Vec<_> =
            pairs.iter().filter(|_| verdict != Verdict::Refuse).map(|&(slot, it)| self.predict(slot, it)).collect();
        let shown = |arguments: &[Argument]| -> Vec<_> {
            arguments.iter().map(|it| it.map(|slot| (slot, self.world.tensors[slot]))).collect()
        };
        let details = (shown(inputs), parameters, shown(outs), self.scopes.current());
        let (mut before, kinds) = (self.world.snapshot(), kinds(&self.world, inputs, outs[0]));
        let tensors: Vec<_> = inputs.iter().filter_map(|&input| self.world.valid(input)).collect();
        let [inputs, outs] = [inputs, outs].map(|all| all.iter().map(|&it| self.world.pointer(it)).collect::<Vec<_>>());
        if self.call_from(&before, name, verdict, &details, || call(&inputs, &outs)) {
            self.check_effects(&mut before, &outcomes, &(name, &details));
            for out in outcomes.iter().filter(|it| it.given.is_none()).map(|it| &self.world.tensors[it.slot]) {
                assert!(lies_as_promised(name, &tensors, out), "{name} laid out {out:?} for {details:?}");
            }
            if outcomes.iter().any(|outcome| outcome.samples.len() > 1) {
                let counts = &mut self.tally.0.entry(name).or_default().kinds;
                counts.iter_mut().zip(kinds).for_each(|(count, is_of_kind)| *count += u64::from(is_of_kind));
            }
        }
    }

    fn is_allocated(&self, out: &ac_tensor) -> bool {
        *out == ac_tensor::default() || self.world.role(out.handle) == Some(Role::Result)
    }

    /// Whether the descriptor in `slot` can be the output for such a result.
    fn takes(&self, slot: usize, result: &Expected) -> bool {
        let Some(out) = self.world.valid(Some(slot)) else { return self.world.tensors[slot] == ac_tensor::default() };
        let is_writable = matches!(self.world.role(out.handle), None | Some(Role::Buffer));
        let dtype_fits = out.dtype == result.dtype || (out.dtype == AC_F32 && result.may_stay_f32);
        self.is_allocated(&out)
            || (is_writable && dtype_fits && out.sizes() == result.shape && out.elements_are_apart())
    }

    fn predict<'a>(&self, slot: usize, expected: &'a Expected) -> Outcome<'a> {
        let out = self.world.tensors[slot];
        let positions = spread(elements(&expected.shape), (CHECKED_WORK / expected.terms.max(1)).max(8));
        let sample = |position| {
            let index = index_at(&expected.shape, position);
            (index, (expected.element)(&self.world, &index[..expected.shape.len()]))
        };
        let old = |address| (address, self.world.load(address, out.element_size()));
        let given = (!self.is_allocated(&out)).then(|| out.addresses().into_iter().map(old).collect());
        Outcome { slot, expected, samples: positions.into_iter().map(sample).collect(), given }
    }

    fn check_effects(&mut self, before: &mut Snapshot, outcomes: &[Outcome], details: &dyn Debug) {
        let mut replaced = Vec::new();
        for Outcome { slot, expected, samples, given } in outcomes {
            let out = self.world.tensors[*slot];
            if given.is_none() {
                let fits = out.dtype == expected.dtype && out.sizes() == expected.shape;
                assert!(fits && out.bytes().is_some() && is_dense(&out), "{out:?} {details:?}");
                replaced.push((std::mem::replace(&mut before.tensors[*slot], out).handle, out));
            }
            for (index, bounds) in samples {
                let found = decode(self.world.load(out.address(index), out.element_size()), out.dtype);
                let bounds = bounds.rounded(out.dtype);
                assert!(bounds.admit(found), "element {index:?} is {found}, not {bounds:?}, for {details:?}");
            }
        }
        // A result that was replaced no longer counts, and with the old elements put back nothing else may differ.
        let is_replaced = |owner| owner != 0 && replaced.iter().any(|&(old, _)| old == owner);
        let gone: Vec<_> = self.world.regions.extract_if(.., |region| is_replaced(region.owner)).collect();
        let mut written = Vec::new();
        for outcome in outcomes {
            let size = before.tensors[outcome.slot].element_size();
            for &(address, old) in outcome.given.iter().flatten() {
                written.push((address, size, self.world.load(address, size)));
                self.world.store(address, size, old);
            }
        }
        assert!(self.world.matches(before), "something other than the output changed, for {details:?}");
        written.into_iter().for_each(|(address, size, new)| self.world.store(address, size, new));

        self.world.regions.extend(gone);
        for outcome in outcomes.iter().filter(|outcome| outcome.given.is_some()) {
            self.world.changed(&before.tensors[outcome.slot].bytes().unwrap());
        }
        replaced.iter().for_each(|(old, _)| self.world.forget(*old));
        replaced.iter().for_each(|(_, new)| self.world.hold_with_memory(new, Role::Result));
    }
}
