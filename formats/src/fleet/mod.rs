//! The fleet file: simulated nodes, in groups of one shape, and the policy to run them under. Flux's R and JGF serve as
//! fleet files too.

mod error;
mod file;
mod links;
mod nodes;
mod policy;
mod pools;
mod values;

pub use error::FleetError;
pub use file::{FleetFile, parse, parse_pools};
pub use policy::{PolicyChange, parse_policy, policy_changes, policy_text, policy_tree};
pub use pools::Racks;

pub const DEMO: &str = include_str!("demo.toml");
