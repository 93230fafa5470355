//! Where a request lands: on which nodes, cores and GPUs.

mod brute_force;
mod cost;
mod exhaustive;
mod flat;
mod layout;
mod links;
mod nested;
mod oracle;
mod scale;
