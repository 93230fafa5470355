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
pub use self::input::InputSender;
pub use self::output::{OutputRelay, StepEnd};
pub use self::retry::{RETRY_PAUSE, retry_until_answered};
pub use self::sink::Sink;
pub use self::streams::{Streams, has_no_input};
pub use self::tracker::{Tracker, wait_briefly_for_release};
pub use self::watch::ResumingWatch;
