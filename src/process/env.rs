//! The environment variables, read once, and the log that one of them turns on.
#![forbid(unsafe_code)]

use crate::error::Text;
use std::fmt;
use std::io::Write;
use std::sync::OnceLock;

pub struct Settings {
    pub verbose: bool,
    pub threads: Option<usize>,
    pub isa: Option<String>,
}

#[inline]
pub fn settings() -> &'static Settings {
    static SETTINGS: OnceLock<Settings> = OnceLock::new();
    SETTINGS.get_or_init(|| Settings::read(|name| Some(std::env::var_os(name)?.to_string_lossy().into_owned())))
}

impl Settings {
    fn read(variable: impl Fn(&str) -> Option<String>) -> Self {
        let get = |name| variable(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
        // An unusable AC_VERBOSE leaves the log off, so there is nowhere to say so.
        let verbose = get("AC_VERBOSE").is_some_and(|value| value == "1");
        let threads = ["AC_NUM_THREADS", "OMP_NUM_THREADS"].into_iter().find_map(|name| {
            let value = get(name)?;
            // OpenMP takes a list, with a count for each level of nesting.
            let first = if name == "OMP_NUM_THREADS" { value.split(',').next()? } else { &value };
            let count = first.trim().parse().ok().filter(|&count| count > 0);
            if count.is_none() && verbose {
                write_line(format_args!("ignoring {name}={value}: not a positive whole number"));
            }
            count
        });
        Self { verbose, threads, isa: get("AC_ISA").map(|name| name.to_ascii_lowercase()) }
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
    let mut text = Text::new();
    text.set(format_args!("autocast: {line}\n"));
    let _ = std::io::stderr().write_all(text.as_str().as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    fn threads(ac: &str, omp: &str) -> Option<usize> {
        let variables = [("AC_NUM_THREADS", ac), ("OMP_NUM_THREADS", omp)];
        Settings::read(|name| variables.iter().find(|v| v.0 == name).map(|v| v.1.to_owned())).threads
    }

    #[test]
    fn an_unusable_count_gives_way_to_the_next_source() {
        assert_eq!(threads(" 3 ", "5"), Some(3));
        assert_eq!(threads("many", "5,2"), Some(5));
        assert_eq!(threads("0", "-1"), None);
        assert_eq!(threads("", ""), None);
    }
}
