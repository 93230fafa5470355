//! Stories told to the real scheduler, in the flags that users type, on a clock that the test controls.

mod faults;
mod placement;
mod replay;
mod requests;
mod scenario;
mod scheduling;

/// Reference data that is not part of the project, from the folder that `BERTH_CORPUS` names.
fn corpus(path: &str) -> Option<std::path::PathBuf> {
    let root = std::env::var_os("BERTH_CORPUS").filter(|root| !root.is_empty());
    if root.is_none() {
        eprintln!("skipped: BERTH_CORPUS is not set");
    }
    Some(std::path::PathBuf::from(root?).join(path))
}
