//! Helpers that the tests share.

mod encoding;
mod fleet;
mod flux;
mod hostile;
mod lists;
mod needs_corpus;
pub mod options;
mod policy;
mod script;
mod slurm;
mod time;
mod trace;

use std::fmt::{Debug, Display};

use berth_ledger::Time;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use proptest::test_runner::{Config, RngSeed};

/// New York's rules, spelled out so that no time zone database is needed.
fn in_new_york(instant: &str) -> ZonedDateTime {
    instant.parse::<Timestamp>().unwrap().to_zoned_datetime(TimeZone::posix("EST5EDT,M3.2.0,M11.1.0").unwrap())
}

/// Ten in the morning, local time.
fn now() -> ZonedDateTime {
    in_new_york("2027-01-03T15:00:00Z")
}

fn utc(instant: &str) -> Time {
    Time::from_millis(instant.parse::<Timestamp>().unwrap().as_millisecond())
}

fn seeded() -> Config {
    Config { cases: 512, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// What a reader gets of `text` once Notepad has saved it.
fn from_windows(text: &str) -> String {
    crate::encoding::decode(format!("\u{feff}{}", text.replace('\n', "\r\n")).as_bytes()).unwrap().into_owned()
}

#[track_caller]
fn refused<T: Debug, E: Display>(result: Result<T, E>, expected: &str) -> E {
    let error = result.expect_err(expected);
    let message = error.to_string();
    assert!(message.contains(expected), "expected {expected:?} in {message:?}");
    assert!(!message.contains(char::is_control), "{message:?} is not one plain line");
    error
}
