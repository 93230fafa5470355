//! The deterministic simulator. It drives the product's leader, sessions, replicated state and reconciler through
//! random faults and checks every change. Then it repairs everything and demands progress.
//!
//! `world` holds one run. `workload` and `injection` make things happen in it, `drivers` carry them through the
//! product, and `checks` says whether a guarantee was broken.
//!
//! `BERTH_SEEDS=N` and `BERTH_FIRST_SEED=N` choose the seeds, and `BERTH_SEED=N` replays one with its trace.

mod call;
mod checks;
mod describe;
mod drivers;
mod faults;
mod group;
mod healing;
mod injection;
mod listed;
mod node;
#[cfg(feature = "planted-faults")]
mod planted;
mod recovery;
mod regressions;
mod self_checks;
mod session;
mod stats;
mod sweep;
mod time;
mod workload;
mod world;

use faults::Fault;
use stats::Seen;
use world::{MIN_STEPS, Setup, run};

const QUICK_SEEDS: u64 = 300;

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} is {text:?}, which is not a whole number")))
}

#[test]
fn the_guarantees_hold_for_every_seed() {
    if let Some(seed) = setting("BERTH_SEED") {
        let run = run(seed, Setup { traced: true, ..Setup::default() });
        println!("{}\n{}", run.trace.join("\n"), run.stats);
        return assert_eq!(run.violations, []);
    }
    let (first, count) = (setting("BERTH_FIRST_SEED").unwrap_or(0), setting("BERTH_SEEDS").unwrap_or(QUICK_SEEDS));
    let swept = sweep::sweep(first..first + count, Setup::default());
    let (stats, fewest_steps) = (&swept.stats, swept.fewest_steps.unwrap_or(0));
    println!("{count} seeds from {first}: {} steps, at least {fewest_steps} in each\n{stats}", swept.steps);
    for (seed, run) in &swept.failures {
        println!("BERTH_SEED={seed}: {:?}", run.violations);
    }
    assert!(swept.failures.is_empty(), "{} of {count} seeds failed", swept.failures.len());
    assert!(fewest_steps >= MIN_STEPS);
    if count >= QUICK_SEEDS {
        Fault::ALL.iter().for_each(|&fault| assert!(stats.fired(fault) > 0, "{fault:?} never fired"));
        Seen::ALL.iter().for_each(|&what| assert!(stats.seen(what) > 0, "{what:?} was never seen"));
        for (what, each_run) in [(Seen::WritesAcknowledged, 20), (Seen::JobTasksLaunched, 10), (Seen::ExitsChecked, 4)]
        {
            assert!(stats.seen(what) >= each_run * count, "the runs do too little work: {what:?}");
        }
    }
}

#[test]
fn a_seed_replays_its_run() {
    let traced = |seed| run(seed, Setup { traced: true, ..Setup::default() });
    for seed in 0..4 {
        let (first, again, untraced) = (traced(seed), traced(seed), run(seed, Setup::default()));
        assert!(first.trace == again.trace && first.trace != traced(seed + 100).trace, "seed {seed}");
        assert_eq!((first.steps, first.stats), (untraced.steps, untraced.stats));
    }
}
