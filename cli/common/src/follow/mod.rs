//! Follows allocations and their input and output for as long as it takes, across elections and outages.

mod console;
mod input;
mod output;
mod retry;
mod sink;
mod streams;
mod tracker;
mod watch;

pub use self::console::Console;
pub use self::input::Feed;
pub use self::output::{Relay, StepEnd};
pub use self::retry::persist;
pub use self::sink::Sink;
pub use self::streams::{Streams, has_no_input};
pub use self::tracker::{Tracker, settle};
pub use self::watch::Changes;
