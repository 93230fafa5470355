//! Measures a release build beside etcd, Nomad and Slurm. `docs/performance.md` gives the method.

mod backlog;
mod churn;
mod failover;
mod figures;
mod fleet;
mod fleet_processes;
mod grpc;
mod heartbeats;
mod jobs;
mod load;
mod peers;
mod placement;
mod pretend_jobs;
mod process;
mod repeated;
mod requests;
mod worst;
mod writes;

use std::process::ExitCode;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

const PARTS: [(&str, fn()); 11] = [
    ("bookings", writes::bookings),
    ("submits", writes::submits),
    ("failover", failover::measure),
    ("jobs", jobs::measure),
    ("placement", placement::at_full_size),
    ("growth", placement::growth),
    ("heartbeats", heartbeats::measure),
    ("fleet", heartbeats::large_fleet),
    ("backlog", backlog::measure),
    ("worst", worst::measure),
    ("churn", churn::measure),
];

fn main() -> ExitCode {
    let asked: Vec<_> = std::env::args().skip(1).collect();
    if asked.first().is_some_and(|first| first == fleet_processes::ARGUMENT) {
        return fleet_processes::serve(&asked[1..]);
    }
    let names = PARTS.map(|(name, _)| name);
    let cases = Vec::from_iter(worst::case_names());
    let is_known = |name| names.contains(&name) || cases.contains(&name) && asked.iter().any(|part| part == "worst");
    if let Some(unknown) = asked.iter().find(|name| !is_known(name.as_str())) {
        eprintln!("there is no part {unknown:?}; the parts are {}", names.join(", "));
        eprintln!("after `worst` may come any of its cases: {}", cases.join(", "));
        return ExitCode::from(2);
    }
    berth_client::trust::install_crypto_provider();
    let (_, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit).unwrap();
    println!("Figures are medians, with the least and the most in brackets.");
    let mut misses = Vec::new();
    for (name, measure) in PARTS.into_iter().filter(|(name, _)| asked.is_empty() || asked.iter().any(|it| it == name)) {
        println!("\n{name}");
        if std::panic::catch_unwind(measure).is_err() {
            figures::note_miss("it could not be run to its end".into());
        }
        misses.extend(figures::take_misses().into_iter().map(|miss| format!("{name}: {miss}")));
    }
    if misses.is_empty() {
        println!("\nEvery target is met.");
        return ExitCode::SUCCESS;
    }
    println!("\nMissed:\n  {}", misses.join("\n  "));
    ExitCode::FAILURE
}
