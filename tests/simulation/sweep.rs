//! Many seeds, on all cores.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use crate::stats::Stats;
use crate::world::{Run, Setup, run};

#[derive(Default)]
pub struct Sweep {
    pub stats: Stats,
    pub steps: u64,
    pub fewest_steps: Option<u64>,
    /// In order of seed.
    pub failures: Vec<(u64, Run)>,
}

pub fn sweep(seeds: Range<u64>, setup: Setup) -> Sweep {
    let (next, total) = (AtomicU64::new(seeds.start), Mutex::new(Sweep::default()));
    let work = || {
        let claimed = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        for seed in claimed.take_while(|seed| seeds.contains(seed)) {
            let run = run(seed, setup);
            let mut total = total.lock().unwrap();
            total.stats.add(&run.stats);
            total.steps += run.steps;
            total.fewest_steps = total.fewest_steps.into_iter().chain([run.steps]).min();
            if !run.violations.is_empty() {
                total.failures.push((seed, run));
            }
        }
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| (0..cores).for_each(|_| drop(scope.spawn(work))));
    let mut total = total.into_inner().unwrap();
    total.failures.sort_by_key(|(seed, _)| *seed);
    total
}
