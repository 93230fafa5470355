//! G8: under default settings no user harms another, a rule holds on every path, and a reason is true.

mod admission;
mod commands;
mod files;
mod hardware;
mod isolation;
#[cfg(not(feature = "planted-faults"))]
mod ordinary_build;
mod preemption;
mod reasons;
