//! What this leader has heard from each node.

pub mod silence;
