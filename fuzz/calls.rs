//! The property test's driver, fed by libFuzzer.
#![no_main]

#[path = "../tests/arbitrary/driver/mod.rs"]
mod driver;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| driver::run(bytes, &mut driver::Tally::default()));
