//! Stories told to the real scheduler, in the flags that users type, on a clock that the test controls.

mod admission;
mod amending;
mod arrays;
mod brute_force;
mod clock;
mod drains;
mod epoch;
mod exhaustive;
mod failovers;
mod hardware;
mod kept_from_others;
mod layout;
mod links;
mod lost_nodes;
mod nested;
mod oracle;
mod placement;
mod preemption;
mod races;
mod reasons;
mod renewals;
mod repair;
mod replay;
mod reservations;
mod scale;
mod scenario;
mod scheduling;
mod sharing;
mod steps;
mod workflows;

/// Reference data that is not part of the project, from the folder that `BERTH_CORPUS` names.
fn corpus(path: &str) -> Option<std::path::PathBuf> {
    let root = std::env::var_os("BERTH_CORPUS").filter(|root| !root.is_empty());
    if root.is_none() {
        eprintln!("skipped: BERTH_CORPUS is not set");
    }
    Some(std::path::PathBuf::from(root?).join(path))
}
