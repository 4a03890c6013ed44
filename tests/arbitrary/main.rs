//! Seeded sequences of arbitrary calls, each of which must give the reference's result or a clean refusal.
//! `CASES` says how many sequences, and `SEED` is the number of the first. `NAME_CASES=1` with
//! `--nocapture` names each as it starts, to find one that crashes. The same driver is the fuzzer's target.

mod driver;

use driver::Tally;
use driver::layouts::KINDS;
use std::{env, panic};

const DEFAULT_CASES: u64 = 1500;
/// The operations that a network spends its time in. Each kind of call must reach each of them.
const CENTRAL: [&str; 6] = ["ac_prelu", "ac_add", "ac_linear", "ac_linear_prelu", "ac_matmul", "ac_conv2d"];

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().expect("SEED and CASES are whole numbers"))
}

fn assert_variety(tally: &Tally) {
    let header = include_str!("../../include/autocast.h");
    for export in header.lines().filter_map(|line| Some(line.strip_prefix("ac_status ")?.split_once('(')?.0)) {
        let counts = tally.0.get(export).copied().unwrap_or_default();
        assert!(counts.accepted > 0, "no call of {export} was accepted; does the driver know of it?");
        // Only a CPU without AVX2 gives this one a reason to refuse.
        assert!(counts.refused > 0 || export == "ac_set_reproducible", "no call of {export} was refused");
    }
    for export in CENTRAL {
        for (kind, count) in KINDS.iter().zip(tally.0[export].kinds) {
            assert!(count >= 5, "only {count} calls of {export} were of the kind \"{kind}\"");
        }
    }
}

#[test]
fn arbitrary_calls_give_the_reference_result_or_a_clean_refusal() {
    let (seed, cases) = (setting("SEED", 0), setting("CASES", DEFAULT_CASES));
    let (mut tally, names_cases) = (Tally::default(), env::var_os("NAME_CASES").is_some());
    for case in seed..seed + cases {
        if names_cases {
            eprintln!("SEED={case}");
        }
        let mut bytes = [0; 1024];
        fastrand::Rng::with_seed(case).fill(&mut bytes);
        let outcome = panic::catch_unwind(panic::AssertUnwindSafe(|| driver::run(&bytes, &mut tally)));
        assert!(outcome.is_ok(), "to repeat this failure alone, set SEED={case} CASES=1");
    }
    println!("{tally}");
    if cases >= DEFAULT_CASES {
        assert_variety(&tally);
    }
}
