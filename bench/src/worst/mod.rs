//! The costliest requests that the limits allow, and what they cost everybody else.
//!
//! Each of the `cases` is run on a fresh `stage`, at a tenth of its size and then at its full size. A case has steps.
//! For each step, `cost` measures the controllers, while a `bystander` keeps booking.

mod bystander;
mod cases;
mod cost;
mod jobs;
mod stage;

use std::panic::catch_unwind;

use self::cases::Case;
use self::cost::Cost;
use self::jobs::Mix;
use self::stage::{Growth, Stage, Step};
use crate::figures::{Target, note_miss, report_against};

const SLOWEST_ANSWER_MS: Target = Target::AtMost(250.0);
/// Growth in proportion can still be too much, so these bound a step at its full size.
const MEMORY_MIB: Target = Target::AtMost(256.0);
const OPEN_FILES: Target = Target::AtMost(512.0);
/// Less than this is noise: the bystander, the heartbeats and RocksDB's own work. A step counts as costing this much.
const FLOOR: Cost = Cost { cpu_s: 0.2, memory_mib: 32.0, disk_mib: 16.0, open_files: 0.0 };

type Figure = fn(&Cost) -> f64;
const FIGURES: [(&str, &str, Figure); 3] =
    [("CPU time", "s", |it| it.cpu_s), ("memory", "MiB", |it| it.memory_mib), ("disk", "MiB", |it| it.disk_mib)];

pub fn case_names() -> impl Iterator<Item = &'static str> {
    cases::all().map(|case| case.name)
}

/// Runs the cases that the arguments name, or else all of them.
pub fn measure() {
    for call in cases::uncovered_calls() {
        note_miss(format!("{call} has no case, and no reason to have none"));
    }
    let Cost { cpu_s, memory_mib, disk_mib, .. } = FLOOR;
    println!("  A ratio counts at least {cpu_s} s of CPU time, {memory_mib} MiB of memory and {disk_mib} MiB of disk.");
    let asked = Vec::from_iter(std::env::args().filter(|word| case_names().any(|name| name == word)));
    for case in cases::all().filter(|case| asked.is_empty() || asked.iter().any(|name| name == case.name)) {
        for &mix in case.mixes {
            let name = if case.mixes.len() > 1 { format!("{}, {mix}", case.name) } else { case.name.to_owned() };
            if catch_unwind(|| run(case, mix, &name)).is_err() {
                note_miss(format!("{name} could not be run to its end"));
            }
        }
    }
}

fn run(case: &Case, mix: Mix, name: &str) {
    let size = case.size / std::env::var("BERTH_WORST_DIVISOR").map_or(1, |divisor| divisor.parse().unwrap());
    println!("\n  {name}: {} and {size} {}", size.div_ceil(10), case.counts);
    let [small, large] = [size.div_ceil(10), size].map(|size| {
        let mut stage = Stage::new(size, mix);
        (case.run)(&mut stage);
        stage.into_steps()
    });
    small.iter().zip(&large).for_each(|(small, large)| report_step(name, small, large));
}

fn report_step(case: &str, small: &Step, large: &Step) {
    let costs =
        FIGURES.map(|(what, unit, of)| format!("{what} {:.2} and {:.2} {unit}", of(&small.cost), of(&large.cost)));
    let waits = small.slowest_answer.zip(large.slowest_answer);
    let waited = waits.map_or(String::new(), |(small, large)| format!("others wait {small:.0?} and {large:.0?}; "));
    println!("    {}: {waited}{}", large.name, costs.join(", "));

    // Only a miss gets a line of its own.
    let check = |what: &str, value: f64, unit: &str, target: Target| {
        if !target.is_met_by(value) {
            report_against(&format!("{case}: {}: {what}", large.name), value, unit, target);
        }
    };
    if let Some((small, large)) = waits {
        check("another user's wait", small.max(large).as_secs_f64() * 1000.0, "ms", SLOWEST_ANSWER_MS);
    }
    let most = Target::AtMost(match large.growth {
        Growth::InProportion => 15.0,
        Growth::None => 2.0,
    });
    for (what, _, of) in FIGURES {
        check(
            &format!("{what} at ten times the size"),
            of(&large.cost) / of(&small.cost).max(of(&FLOOR)),
            "times",
            most,
        );
    }
    check("memory", large.cost.memory_mib, "MiB", MEMORY_MIB);
    check("open files", large.cost.open_files, "", OPEN_FILES);
}
