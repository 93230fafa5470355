//! G8: under default settings no user harms another, a rule holds on every path, and a reason is true.

mod admission;
mod commands;
mod fence;
mod files;
mod hardware;
mod preemption;
mod reasons;
