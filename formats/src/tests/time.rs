//! Times and time limits.

use berth_ledger::{Span, TimeLimit};

use super::{in_new_york, now, refused, utc};
use crate::time::{parse_limit, parse_time};

#[test]
fn slurm_limits_round_up_to_a_minute_and_those_with_units_are_exact() {
    let slurm =
        [("90", 5400), ("35:00", 2100), ("0:01", 60), ("1:30:00", 5400), ("1:30:01", 5460), ("48:00:00", 172_800)];
    let with_days = [("2-0", 172_800), ("2-00:00", 172_800), ("1-2:03", 93_780), ("1-02:03:04", 93_840)];
    let with_units = [("30s", 30), ("15m", 900), ("1.5h", 5400), ("1h30m", 5400), ("1D 2H", 93_600), (".5m", 30)];
    for (text, seconds) in [&slurm[..], &with_days, &with_units].concat() {
        assert_eq!(parse_limit(text), Ok(TimeLimit::Exactly(Span::from_secs(seconds))), "{text}");
    }
}

#[test]
fn only_zero_and_infinity_mean_the_longest_limit() {
    for text in ["0", "0s", "00:00:00", "0-0", "inf", "INFINITE", "Unlimited"] {
        assert_eq!(parse_limit(text), Ok(TimeLimit::Longest), "{text}");
    }
    assert_eq!(parse_limit("0.00001s"), Ok(TimeLimit::Exactly(Span::from_millis(1))));
}

#[test]
fn a_bad_limit_is_refused() {
    let huge = ["99999999999999999999", "999999999999999999d", "999999999999999-0"];
    let odd =
        ["", "-5", "+5", "1.5", "1h30", "30m1h", "1h1h", "1:2:3:4", "1:", "1-", "1-2-3", "h", ".h", "1..5h", "5x"];
    for text in [&huge[..], &odd].concat() {
        refused(parse_limit(text), "is not a duration");
    }
}

#[test]
fn times_are_read_in_the_zone_of_now() {
    for (text, expected) in [
        ("2027-01-04T09:00:00Z", "2027-01-04T09:00:00Z"),
        ("2027-01-04t09:00:00.25+01:00", "2027-01-04T08:00:00.25Z"),
        ("2027-01-04 09:00 -03:00", "2027-01-04T12:00:00Z"),
        ("2027-01-04 09:00 UTC", "2027-01-04T09:00:00Z"),
        ("2027-01-04T09:00:00", "2027-01-04T14:00:00Z"),
        ("2027-01-04  9:00", "2027-01-04T14:00:00Z"),
        ("2027-07-04 09:00", "2027-07-04T13:00:00Z"),
        ("2027-01-04", "2027-01-04T05:00:00Z"),
        ("tomorrow 09:00", "2027-01-04T14:00:00Z"),
        ("Noon Tomorrow", "2027-01-04T17:00:00Z"),
        ("tomorrow", "2027-01-04T05:00:00Z"),
        ("today", "2027-01-03T05:00:00Z"),
        ("today 09:00", "2027-01-03T14:00:00Z"),
        ("16:00", "2027-01-03T21:00:00Z"),
        ("4:30 PM", "2027-01-03T21:30:00Z"),
        ("12am", "2027-01-04T05:00:00Z"),
        ("10:00", "2027-01-03T15:00:00Z"),
        ("09:59:59", "2027-01-04T14:59:59Z"),
        ("noon", "2027-01-03T17:00:00Z"),
        ("midnight", "2027-01-04T05:00:00Z"),
        ("now", "2027-01-03T15:00:00Z"),
        ("now+90", "2027-01-03T15:01:30Z"),
        ("now+2h", "2027-01-03T17:00:00Z"),
        ("now+1h30m", "2027-01-03T16:30:00Z"),
        ("now+1hour", "2027-01-03T16:00:00Z"),
        ("NOW + 5 minutes", "2027-01-03T15:05:00Z"),
        ("now+2weeks", "2027-01-17T15:00:00Z"),
    ] {
        assert_eq!(parse_time(text, &now()), Ok(utc(expected)), "{text}");
    }
}

#[test]
fn a_bad_time_is_refused() {
    for text in
        ["", "soon", "16", "25:00", "13pm", "9:5", "now+", "now-1h", "now+1fortnight", "tomorrow 9", "2027-01-04T"]
    {
        refused(parse_time(text, &now()), "is not a time");
    }
    refused(parse_time("2027-02-30 09:00", &now()), "\"2027-02-30\" is not a date");
    refused(parse_time("now+99999999999999999", &now()), "end of the calendar");
    refused(parse_time("9999-12-31 23:59", &now()), "end of the calendar");
}

#[test]
fn a_local_time_that_a_clock_change_skips_or_repeats_needs_an_offset() {
    refused(parse_time("2027-03-14 02:30", &now()), "skips 2027-03-14T02:30:00 in this time zone; give an offset");
    refused(parse_time("2027-11-07 01:30", &now()), "2027-11-07T01:30:00-04:00 or 2027-11-07T01:30:00-05:00");
    refused(parse_time("tomorrow 02:30", &in_new_york("2027-03-13T15:00:00Z")), "skips");
    refused(parse_time("01:30", &in_new_york("2027-11-07T01:45:00-04:00")), "repeats");
    assert_eq!(parse_time("2027-11-07T01:30:00-05:00", &now()), Ok(utc("2027-11-07T06:30:00Z")));
}

#[test]
fn tomorrow_is_a_day_of_the_calendar_and_a_delay_is_elapsed_time() {
    let eve_of_change = in_new_york("2027-03-13T09:00:00-05:00");
    assert_eq!(parse_time("tomorrow 09:00", &eve_of_change), Ok(utc("2027-03-14T13:00:00Z")));
    assert_eq!(parse_time("now+1d", &eve_of_change), Ok(utc("2027-03-14T14:00:00Z")));
}
