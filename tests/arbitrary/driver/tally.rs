//! What was drawn, so that a test can tell that it has not gone blind.

use super::layouts::KINDS;
use std::collections::BTreeMap;
use std::fmt;

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub accepted: u64,
    pub refused: u64,
    /// The accepted operations with a result of several elements, for each of [`KINDS`].
    pub kinds: [u64; KINDS.len()],
}

/// The counts for each export.
#[derive(Default)]
pub struct Tally(pub BTreeMap<&'static str, Counts>);

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let titles = ["accepted", "refused"].iter().chain(&KINDS);
        writeln!(f, "{:24}{}", "", titles.map(|title| format!("{title:>14}")).collect::<String>())?;
        self.0.iter().try_for_each(|(name, counts)| {
            let row = [counts.accepted, counts.refused].into_iter().chain(counts.kinds);
            writeln!(f, "{name:24}{}", row.map(|count| format!("{count:14}")).collect::<String>())
        })
    }
}
