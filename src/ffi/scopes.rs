//! Scopes and their policy tables.

use super::boundary::{give, guarded, read};
use super::constants::{dtype_code, known_dtype, op_from, policy_from, preset_from};
use super::{AC_DTYPE_NONE, ac_dtype, ac_op, ac_policy, ac_status, ac_table};
use crate::autocast::{Op, Policy, Scope, scope};
use crate::dtype::DType;
use crate::error::error;

/// The dtype of a scope, which is `None` for autocast off, if a scope can have it.
fn scope_dtype(code: ac_dtype) -> Option<Option<DType>> {
    if code == AC_DTYPE_NONE { Some(None) } else { known_dtype(code).filter(|&dtype| dtype != DType::F64).map(Some) }
}

/// Opens a scope on the calling thread, in which each operation's inputs are cast as the policy table says.
///
/// `dtype` is `AC_BF16`, `AC_F16` or `AC_F32`, or `AC_DTYPE_NONE` to turn autocast off inside. Scopes nest up to 64
/// deep. The outermost starts from `AC_TABLE_CPU`, an inner one from the table around it. A new thread has none.
#[unsafe(no_mangle)]
pub extern "C" fn ac_autocast_enter(dtype: ac_dtype) -> ac_status {
    guarded("ac_autocast_enter", || {
        let unknown = || error!(Argument, "dtype is {dtype}, not AC_BF16, AC_F16, AC_F32 or AC_DTYPE_NONE");
        scope::enter(Scope { dtype: scope_dtype(dtype).ok_or_else(unknown)?, ..scope::current() })
    })
}

/// Closes the calling thread's innermost scope, and with it undoes its changes to the table.
#[unsafe(no_mangle)]
pub extern "C" fn ac_autocast_exit() -> ac_status {
    guarded("ac_autocast_exit", scope::exit)
}

/// The innermost scope's dtype, or `AC_DTYPE_NONE` when autocast is off.
#[unsafe(no_mangle)]
pub extern "C" fn ac_autocast_dtype() -> ac_dtype {
    scope::current().dtype.map_or(AC_DTYPE_NONE, dtype_code)
}

/// How many scopes are open on the calling thread.
#[unsafe(no_mangle)]
pub extern "C" fn ac_autocast_depth() -> i32 {
    scope::depth() as i32
}

/// Changes one operation's policy until the innermost scope exits.
#[unsafe(no_mangle)]
pub extern "C" fn ac_autocast_set_policy(op: ac_op, policy: ac_policy) -> ac_status {
    guarded("ac_autocast_set_policy", || {
        let (op, policy) = (op_from(op)?, policy_from(policy)?);
        scope::edit_table(|table| table.set(op, policy))
    })
}

/// Reads an operation's policy in the innermost scope, or with none open in `AC_TABLE_CPU`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ac_autocast_get_policy(op: ac_op, out: *mut ac_policy) -> ac_status {
    let policy = || Ok(scope::current().table.get(op_from(op)?) as ac_policy);
    // SAFETY: the caller vouches for `out`.
    guarded("ac_autocast_get_policy", || unsafe { give(out, "out", policy) })
}

/// Replaces every operation's policy until the innermost scope exits.
#[unsafe(no_mangle)]
pub extern "C" fn ac_autocast_use_table(table: ac_table) -> ac_status {
    guarded("ac_autocast_use_table", || {
        let preset = preset_from(table)?;
        scope::edit_table(|table| *table = preset.table())
    })
}

/// A scope's dtype and table, as plain data that can be copied and needs no release. It is for use within one
/// process, not for storing.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ac_scope {
    /// The library's.
    pub opaque: [u64; 16],
}

/// Marks a saved scope. A byte for the dtype follows, and one for each operation's policy.
/// cbindgen:ignore
const SAVED: [u8; 8] = *b"ac_scope";

impl ac_scope {
    fn encode(scope: &Scope) -> Self {
        let dtype = scope.dtype.map_or(AC_DTYPE_NONE, dtype_code) as u8;
        let bytes = SAVED.into_iter().chain([dtype]).chain(Op::ALL.iter().map(|&op| scope.table.get(op) as u8));
        let mut saved = Self::default();
        bytemuck::bytes_of_mut(&mut saved.opaque).iter_mut().zip(bytes).for_each(|(to, byte)| *to = byte);
        saved
    }

    fn decode(&self) -> Option<Scope> {
        let (&dtype, policies) = bytemuck::bytes_of(&self.opaque).strip_prefix(&SAVED)?.split_first()?;
        let mut scope = Scope { dtype: scope_dtype(dtype.into())?, ..Scope::OUTSIDE };
        for (&op, &policy) in Op::ALL.iter().zip(policies) {
            scope.table.set(op, *Policy::ALL.get(usize::from(policy))?);
        }
        Some(scope)
    }
}

/// Saves the innermost scope's dtype and table, for `ac_autocast_enter_saved` on any thread. With no scope open, it
/// saves autocast off and `AC_TABLE_CPU`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ac_autocast_save(out: *mut ac_scope) -> ac_status {
    // SAFETY: the caller vouches for `out`.
    guarded("ac_autocast_save", || unsafe { give(out, "out", || Ok(ac_scope::encode(&scope::current()))) })
}

/// Opens a scope with a saved dtype and table on the calling thread. `ac_autocast_exit` closes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ac_autocast_enter_saved(scope: *const ac_scope) -> ac_status {
    guarded("ac_autocast_enter_saved", || {
        // SAFETY: the caller vouches for `scope`.
        let saved = unsafe { read(scope, "scope") }?;
        scope::enter(saved.decode().ok_or_else(|| error!(Argument, "scope was not filled in by ac_autocast_save"))?)
    })
}
