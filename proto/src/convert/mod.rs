//! Conversions between the ledger's types and the messages: `From<&T>` to encode, and `TryFrom` to decode.
//!
//! Stored data is decoded by these too, so they enforce no limits. Whoever admits a value calls its `validate`.
//!
//! A new field of `Resources` is converted in `request`, and one of `JobOptions` in `options`.

mod allocation;
mod clock;
mod error;
mod fields;
mod hardware;
mod layout;
mod nested;
mod node_lists;
mod options;
mod placement;
mod policy;
mod request;
mod step;
mod tasks;
mod times;
mod update;
mod work;

pub use error::{InvalidMessage, InvalidWork};
pub use fields::{
    cores, decode_each, format_per_node_counts, name, names, optional_name, required, stored_name, stored_names,
    to_strings,
};
use fields::{mirror_enum, optional_stored_name};
pub use hardware::clock_skew_warning;
pub use options::indices;
pub use prost_types::{Duration, Timestamp};
pub use step::{step_parts, step_tasks};
pub use times::{duration, span, time, timestamp};
