//! The model of scopes, and the calls that change them or the process's settings.

use super::Session;
use super::verify::Verdict;
use autocast::ffi::*;
use std::ffi::CStr;
use std::ptr;

const OPS: usize = 15;
const MAX_DEPTH: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct Scope {
    pub dtype: ac_dtype,
    pub table: [ac_policy; OPS],
}

fn preset(table: ac_table) -> Option<[ac_policy; OPS]> {
    let policy = |op| match op as ac_op {
        AC_OP_PRELU | AC_OP_MATMUL | AC_OP_LINEAR | AC_OP_CONV2D => AC_POLICY_LOWER_PRECISION,
        AC_OP_LAYER_NORM | AC_OP_SOFTMAX if table == AC_TABLE_CUDA => AC_POLICY_FP32,
        AC_OP_CAT if table == AC_TABLE_CPU => AC_POLICY_PROMOTE,
        AC_OP_MSE_LOSS => AC_POLICY_FP32,
        _ => AC_POLICY_FALLTHROUGH,
    };
    [AC_TABLE_CPU, AC_TABLE_CUDA].contains(&table).then(|| std::array::from_fn(policy))
}

#[derive(Default)]
pub struct Scopes {
    open: Vec<Scope>,
    saved: Option<(ac_scope, Scope)>,
}

impl Scopes {
    pub fn current(&self) -> Scope {
        self.open.last().copied().unwrap_or(Scope { dtype: AC_DTYPE_NONE, table: preset(AC_TABLE_CPU).unwrap() })
    }

    pub fn assert_current(&self) {
        let Scope { dtype, table } = self.current();
        let mut found = [-1; OPS];
        for (op, policy) in found.iter_mut().enumerate() {
            // SAFETY: the pointer is to a local.
            assert_eq!(unsafe { ac_autocast_get_policy(op as ac_op, policy) }, AC_OK);
        }
        assert_eq!((ac_autocast_depth(), ac_autocast_dtype(), found), (self.open.len() as i32, dtype, table));
    }

    pub fn exit_all(&mut self) {
        self.open.drain(..).for_each(|_| assert_eq!(ac_autocast_exit(), AC_OK));
    }
}

impl Session<'_> {
    /// Mostly a pointer to `value`, and otherwise NULL.
    pub fn or_null<T>(&mut self, value: &mut T) -> *mut T {
        if self.choose.one_in(16) { ptr::null_mut() } else { value }
    }

    pub fn enter_scope(&mut self, dtype: ac_dtype) {
        let is_valid = (0..AC_F64).contains(&dtype) && self.scopes.open.len() < MAX_DEPTH;
        if self.call("ac_autocast_enter", is_valid, &dtype, || ac_autocast_enter(dtype)) {
            self.scopes.open.push(Scope { dtype, ..self.scopes.current() });
        }
    }

    pub fn change_scope(&mut self) {
        let is_open = !self.scopes.open.is_empty();
        match self.choose.below(12) {
            0..5 => {
                let dtype = self.choose.near32(0, 4);
                (0..if self.choose.one_in(64) { MAX_DEPTH } else { 1 }).for_each(|_| self.enter_scope(dtype));
            }
            5 => {
                self.call("ac_autocast_exit", is_open, &(), || ac_autocast_exit());
                self.scopes.open.pop();
            }
            6..9 => {
                let policy = self.choose.near32(0, 4);
                let first = self.choose.near32(-1, OPS as i32);
                for op in first
                    ..=self.choose.among(&[first, first.clamp(OPS as i32 - 1, i32::MAX)]).min(first.saturating_add(15))
                {
                    let is_valid = is_open && (0..OPS as i32).contains(&op) && (0..=4).contains(&policy);
                    if self
                        .call("ac_autocast_set_policy", is_valid, &(op, policy), || ac_autocast_set_policy(op, policy))
                    {
                        self.scopes.open.last_mut().unwrap().table[op as usize] = policy;
                    }
                }
            }
            9 => {
                let table = self.choose.near32(0, 2);
                let policies = preset(table).filter(|_| is_open);
                if self.call("ac_autocast_use_table", policies.is_some(), &table, || ac_autocast_use_table(table)) {
                    self.scopes.open.last_mut().unwrap().table = policies.unwrap();
                }
            }
            _ => self.save_or_restore(),
        }
    }

    fn save_or_restore(&mut self) {
        let Some((mut saved, scope)) = self.scopes.saved.filter(|_| !self.choose.one_in(4)) else {
            let mut saved = ac_scope::default();
            let out = self.or_null(&mut saved);
            // SAFETY: the pointer is NULL or to a local.
            if self.call("ac_autocast_save", !out.is_null(), &(), || unsafe { ac_autocast_save(out) }) {
                self.scopes.saved = Some((saved, self.scopes.current()));
            }
            return;
        };
        let is_damaged = self.choose.one_in(4);
        if is_damaged {
            saved.opaque[self.choose.below(4)] ^= self.choose.extreme() as u64;
        }
        let from = self.or_null(&mut saved);
        let is_possible = !from.is_null() && self.scopes.open.len() < MAX_DEPTH;
        let verdict = if is_possible && is_damaged { Verdict::Either } else { is_possible.into() };
        // SAFETY: the pointer is NULL or to a local.
        if self.call("ac_autocast_enter_saved", verdict, &from, || unsafe { ac_autocast_enter_saved(from) }) {
            if is_damaged { assert_eq!(ac_autocast_exit(), AC_OK) } else { self.scopes.open.push(scope) }
        }
    }

    pub fn change_setting(&mut self) {
        let value = self.choose.near32(-1, 5);
        match self.choose.below(3) {
            0 => {
                if self.call("ac_set_num_threads", value >= 0, &value, || ac_set_num_threads(value)) {
                    let count = ac_get_num_threads();
                    assert!((1..=256).contains(&count) && (value == 0 || count == value.min(256)));
                    // Hundreds of workers would stay for every later session.
                    assert_eq!(ac_set_num_threads(count.min(8)), AC_OK);
                }
            }
            1 => {
                // SAFETY: both are static strings.
                let text = |function: extern "C" fn() -> _| unsafe { CStr::from_ptr(function()) }.to_str().unwrap();
                let verdict =
                    if value != 0 && text(ac_isa_name) == "portable" { Verdict::Either } else { Verdict::Accept };
                if self.call("ac_set_reproducible", verdict, &value, || ac_set_reproducible(value)) && value != 0 {
                    assert!(["avx2", "avx512", "neon"].contains(&text(ac_isa_name)));
                }
                assert_eq!(text(ac_version).split('.').count(), 3);
            }
            _ => {
                let (op, mut policy) = (self.choose.near32(-1, OPS as i32), -1);
                let out = self.or_null(&mut policy);
                let expected = self.scopes.current().table.get(op as usize).copied().filter(|_| !out.is_null());
                // SAFETY: the pointer is NULL or to a local.
                self.call("ac_autocast_get_policy", expected.is_some(), &op, || unsafe {
                    ac_autocast_get_policy(op, out)
                });
                assert_eq!(policy, expected.unwrap_or(-1));
            }
        }
    }
}
