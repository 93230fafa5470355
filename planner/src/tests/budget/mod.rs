//! How much work a turn does, and how that grows (G8). Work is counted, and nothing is timed.

mod events;
mod load;
mod tasks;
