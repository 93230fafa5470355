//! What happens when nodes, GPUs, clocks and leaders fail.

mod clock;
mod drains;
mod epoch;
mod failovers;
mod hardware;
mod lost_nodes;
mod renewals;
mod repair;
mod sessions;
