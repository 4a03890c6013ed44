//! The environment variables, read once, and the log that one of them turns on.

use crate::error::Text;
use std::ffi::CStr;
use std::fmt;
use std::io::Write;
use std::sync::OnceLock;

pub struct Settings {
    pub verbose: bool,
    pub threads: Option<usize>,
    pub isa: Option<Text>,
}

#[inline]
pub fn settings() -> &'static Settings {
    static SETTINGS: OnceLock<Settings> = OnceLock::new();
    SETTINGS.get_or_init(|| Settings::read(variable))
}

/// The standard library's reader allocates, and so aborts if the first call comes when memory has run out.
#[cfg(unix)]
fn variable(name: &CStr) -> Option<Text> {
    // SAFETY: the name is a string.
    let value = std::ptr::NonNull::new(unsafe { libc::getenv(name.as_ptr()) })?;
    // SAFETY: so is the value, and a host may not change its environment while another thread reads it.
    let value = unsafe { CStr::from_ptr(value.as_ptr()) };
    Some(text_of(format_args!("{}", value.to_str().unwrap_or("(not UTF-8)"))))
}

#[cfg(not(unix))]
fn variable(name: &CStr) -> Option<Text> {
    Some(text_of(format_args!("{}", std::env::var_os(name.to_str().ok()?)?.display())))
}

fn text_of(contents: fmt::Arguments) -> Text {
    let mut text = Text::new();
    text.set(contents);
    text
}

impl Settings {
    fn read(variable: impl Fn(&CStr) -> Option<Text>) -> Self {
        let get = |name| {
            let trimmed = text_of(format_args!("{}", variable(name)?.as_str().trim()));
            (!trimmed.as_str().is_empty()).then_some(trimmed)
        };
        // An unusable AC_VERBOSE leaves the log off, so there is nowhere to say so.
        let verbose = get(c"AC_VERBOSE").is_some_and(|value| value.as_str() == "1");
        let threads = [c"AC_NUM_THREADS", c"OMP_NUM_THREADS"].into_iter().find_map(|name| {
            let text = get(name)?;
            let (name, value) = (name.to_str().ok()?, text.as_str());
            // OpenMP takes a list, with a count for each level of nesting.
            let first = if name == "OMP_NUM_THREADS" { value.split(',').next()? } else { value };
            let count = first.trim().parse().ok().filter(|&count| count > 0);
            if count.is_none() && verbose {
                write_line(format_args!("ignoring {name}={value}: not a positive whole number"));
            }
            count
        });
        Self { verbose, threads, isa: get(c"AC_ISA") }
    }
}

/// Writes a line to standard error if `AC_VERBOSE=1`.
pub fn log(line: fmt::Arguments) {
    if settings().verbose {
        write_line(line);
    }
}

fn write_line(line: fmt::Arguments) {
    // One write keeps the lines of concurrent callers apart. A closed standard error is no reason to fail.
    let text = text_of(format_args!("autocast: {line}\n"));
    let _ = std::io::stderr().write_all(text.as_str().as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    fn threads(ac: &str, omp: &str) -> Option<usize> {
        let variables = [(c"AC_NUM_THREADS", ac), (c"OMP_NUM_THREADS", omp)];
        Settings::read(|name| variables.iter().find(|v| v.0 == name).map(|v| text_of(format_args!("{}", v.1)))).threads
    }

    #[test]
    fn an_unusable_count_gives_way_to_the_next_source() {
        assert_eq!(threads(" 3 ", "5"), Some(3));
        assert_eq!(threads("many", "5,2"), Some(5));
        assert_eq!(threads("0", "-1"), None);
        assert_eq!(threads("", ""), None);
    }
}
