//! Stories told to the real scheduler, in the flags that users type, on a clock that the test controls.

mod budget;
mod faults;
mod placement;
mod replay;
mod requests;
mod scenario;
mod scheduling;

/// Reference data that is not part of the project, from the folder that `BERTH_CORPUS` names.
fn corpus(path: &str) -> std::path::PathBuf {
    let root = std::env::var_os("BERTH_CORPUS").filter(|root| !root.is_empty());
    std::path::PathBuf::from(root.expect("this test needs the corpus: set BERTH_CORPUS to its folder")).join(path)
}
