//! What every operation shares: the kernels in use, the policy's verdict, and the line in the log.

use crate::autocast::{Op, Policy, scope};
use crate::dtype::DType;
use crate::error::{Error, Result, Text, ensure, error};
use crate::process::env;
use crate::simd::Isa;
use crate::tensor::View;
use std::fmt;
use std::time::Instant;

/// An input, with its name in the C interface.
pub type Named<'a> = (&'static str, &'a View<'a>);

/// The dtype that the policy casts an operation's inputs to, if it casts them.
#[derive(Clone, Copy)]
pub struct Cast(pub Option<DType>);

impl Cast {
    /// An input's dtype after the cast.
    #[inline(always)]
    pub fn dtype(self, input: &View) -> DType {
        self.0.unwrap_or(input.dtype())
    }

    /// An input that is cast as it is loaded.
    #[inline(always)]
    pub fn apply<'a>(self, input: &View<'a>) -> View<'a> {
        input.cast(self.dtype(input))
    }
}

/// One call of an operation.
pub struct Call<'a> {
    pub isa: Isa,
    /// The line for the log, if that is on.
    line: Option<&'a mut Text>,
}

impl Call<'_> {
    /// Runs an operation, and logs it if it succeeds.
    #[inline(always)]
    pub fn run(function: &str, operation: impl FnOnce(&mut Call) -> Result) -> Result {
        let mut line;
        let mut call = Call { isa: Isa::current(), line: None };
        let mut start = None;
        if env::settings().verbose {
            line = Text::new();
            (call.line, start) = (Some(&mut line), Some(Instant::now()));
        }
        operation(&mut call)?;
        if let (Some(line), Some(start)) = (call.line, start) {
            log(function, line, start);
        }
        Ok(())
    }

    /// Adds to the line in the log.
    #[inline(always)]
    pub fn note(&mut self, text: fmt::Arguments) {
        if let Some(line) = &mut self.line {
            line.append(format_args!(" {text}"));
        }
    }

    /// Logs the inputs of an operation that ignores scopes.
    #[inline(always)]
    pub fn without_policy(&mut self, inputs: &[Named]) {
        if let Some(line) = &mut self.line {
            list_inputs(line, &mut inputs.iter().copied(), "none");
        }
    }

    /// Asks the policy for `op` about these inputs, of which the first is the one that `FOLLOW_INPUT` follows.
    #[inline(never)]
    pub fn autocast(&mut self, op: Op, inputs: &[Named]) -> Result<Cast> {
        self.autocast_each(op, inputs.iter().copied())
    }

    /// The same for inputs that are not in a list.
    #[inline(always)]
    pub fn autocast_each<'a>(&mut self, op: Op, mut inputs: impl Iterator<Item = Named<'a>> + Clone) -> Result<Cast> {
        let mut dtypes = None;
        for (name, view) in inputs.clone() {
            let dtype = view.dtype();
            ensure!(dtype != DType::F64, DType, "{name} is f64, which autocast never casts; convert it with ac_cast");
            dtypes = Some(dtypes.map_or((dtype, dtype), |(first, widest)| (first, dtype.widest(widest))));
        }
        if let Some(line) = &mut self.line {
            list_inputs(line, &mut inputs, scope::policy(op).map_or("off", |(policy, _)| policy.name()));
        }
        Ok(Cast(dtypes.and_then(|(first, widest)| scope::cast(op, first, widest))))
    }

    /// As [`Call::autocast`], for an operation whose inputs must then have one dtype. Returns that.
    #[inline(never)]
    pub fn one_dtype(&mut self, op: Op, inputs: &[Named]) -> Result<DType> {
        let cast = self.autocast(op, inputs)?;
        same_dtype(op, cast, inputs.iter().map(|(name, view)| (*name, view.dtype())))
    }
}

#[cold]
#[inline(never)]
fn list_inputs(line: &mut Text, inputs: &mut dyn Iterator<Item = Named>, policy: &str) {
    for (name, view) in inputs {
        let frozen = if view.frozen().is_some() { "(frozen)" } else { "" };
        line.append(format_args!(" {name}={}{:?}{frozen}", view.dtype(), view.shape()));
    }
    line.append(format_args!(" policy={policy}"));
}

#[cold]
#[inline(never)]
fn log(function: &str, line: &Text, start: Instant) {
    let (isa, time) = (Isa::current().name(), start.elapsed().as_secs_f64() * 1e6);
    env::log(format_args!("{function}{} kernel={isa} time={time:.2}us", line.as_str()));
}

/// The dtype that the named dtypes have after `cast`, or the error that they differ.
#[inline(always)]
pub fn same_dtype(op: Op, cast: Cast, mut inputs: impl Iterator<Item = (&'static str, DType)>) -> Result<DType> {
    if let Some(dtype) = cast.0 {
        return Ok(dtype);
    }
    let (first_name, first) = inputs.next().expect("an operation has an input");
    let Some((name, dtype)) = inputs.find(|&(_, dtype)| dtype != first) else { return Ok(first) };
    Err(mismatch(op, (first_name, first), (name, dtype)))
}

#[cold]
#[inline(never)]
fn mismatch(op: Op, (first_name, first): (&str, DType), (name, dtype): (&str, DType)) -> Error {
    let mend = match scope::policy(op) {
        Some((Policy::Fallthrough, _)) => {
            "this operation's autocast policy is fallthrough; change it with ac_autocast_set_policy"
        }
        _ => "autocast is off; open a scope with ac_autocast_enter",
    };
    error!(DType, "{first_name} is {first} but {name} is {dtype}, and {mend}, or convert one with ac_cast")
}
