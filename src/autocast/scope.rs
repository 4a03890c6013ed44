//! Each thread's stack of scopes.

use super::{Op, Policy, Preset, Table};
use crate::dtype::DType;
use crate::error::{Result, ensure};
use std::cell::Cell;

const MAX_DEPTH: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scope {
    /// `None` when autocast is off.
    pub dtype: Option<DType>,
    pub table: Table,
}

impl Scope {
    pub const OUTSIDE: Self = Self { dtype: None, table: Preset::Cpu.table() };
}

/// Has no destructor, so it is usable while its thread ends.
struct Stack {
    depth: Cell<usize>,
    /// The first entry stands for no scope.
    scopes: [Level; MAX_DEPTH + 1],
}

/// A [`Scope`], of which one policy can be read without copying them all.
struct Level {
    dtype: Cell<Option<DType>>,
    policies: Cell<[Policy; Op::ALL.len()]>,
}

impl Level {
    const fn outside() -> Self {
        Self { dtype: Cell::new(Scope::OUTSIDE.dtype), policies: Cell::new(Scope::OUTSIDE.table.0) }
    }

    #[inline(always)]
    fn get(&self, op: Op) -> (Policy, Option<DType>) {
        (self.policies.as_array_of_cells()[op as usize].get(), self.dtype.get())
    }

    fn set(&self, scope: Scope) {
        self.dtype.set(scope.dtype);
        self.policies.set(scope.table.0);
    }
}

impl Stack {
    #[inline(always)]
    fn top(&self) -> &Level {
        // With a check of the index, this would not be inlined.
        &self.scopes[self.depth.get().min(MAX_DEPTH)]
    }
}

thread_local! {
    static STACK: Stack = const { Stack { depth: Cell::new(0), scopes: [const { Level::outside() }; _] } };
}

#[inline(always)]
pub fn current() -> Scope {
    STACK.with(|stack| Scope { dtype: stack.top().dtype.get(), table: Table(stack.top().policies.get()) })
}

/// The policy in force for `op`, with the scope's dtype; `None` when autocast is off.
#[inline(always)]
pub fn policy(op: Op) -> Option<(Policy, DType)> {
    let (policy, dtype) = STACK.with(|stack| stack.top().get(op));
    Some((policy, dtype?))
}

/// A number that differs wherever [`policy`] does. Its first four bits are the policy's, and its second byte is the dtype's.
#[inline(always)]
pub fn fingerprint(op: Op) -> u16 {
    let (policy, dtype) = STACK.with(|stack| stack.top().get(op));
    u16::from_le_bytes([policy as u8, dtype.map_or(1, |dtype| dtype as u8)])
}

/// The dtype that the inputs of `op` are cast to, given that of the first and the widest of theirs.
#[inline(always)]
pub fn cast(op: Op, first: DType, widest: DType) -> Option<DType> {
    let (policy, scope) = policy(op)?;
    policy.cast(scope, first, widest)
}

pub fn depth() -> usize {
    STACK.with(|stack| stack.depth.get())
}

pub fn enter(scope: Scope) -> Result {
    let depth = depth() + 1;
    ensure!(depth <= MAX_DEPTH, Scope, "{MAX_DEPTH} scopes are open on this thread; is an ac_autocast_exit missing?");
    STACK.with(|stack| {
        stack.scopes[depth].set(scope);
        stack.depth.set(depth);
    });
    Ok(())
}

fn innermost() -> Result<usize> {
    let depth = depth();
    ensure!(depth > 0, Scope, "no scope is open on this thread; call ac_autocast_enter first, on the same thread");
    Ok(depth)
}

pub fn exit() -> Result {
    innermost().map(|depth| STACK.with(|stack| stack.depth.set(depth - 1)))
}

/// Changes the innermost scope's table.
pub fn edit_table(edit: impl FnOnce(&mut Table)) -> Result {
    let (depth, mut scope) = (innermost()?, current());
    edit(&mut scope.table);
    STACK.with(|stack| stack.scopes[depth].set(scope));
    Ok(())
}
