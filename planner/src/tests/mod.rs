//! Stories told to the real scheduler, in the flags that users type, on a clock that the test controls.

mod clock;
mod exhaustive;
mod hardware;
mod placement;
mod races;
mod repair;
mod scale;
mod scenario;
mod scheduling;
