//! Samples, the lines that report them, and the targets that they miss.

use std::cell::RefCell;
use std::fmt;
use std::time::Duration;

thread_local! {
    /// The last figure whose name was not indented. An indented name, such as `  median`, says more about that figure.
    static SUBJECT: RefCell<String> = RefCell::default();
    static MISSES: RefCell<Vec<String>> = RefCell::default();
}

/// Measurements of one thing. They are sorted, and there is at least one.
pub struct Samples(Vec<f64>);

impl FromIterator<f64> for Samples {
    fn from_iter<I: IntoIterator<Item = f64>>(samples: I) -> Self {
        let mut samples = Vec::from_iter(samples);
        assert!(!samples.is_empty());
        samples.sort_by(f64::total_cmp);
        Self(samples)
    }
}

/// Times are kept in milliseconds.
impl FromIterator<Duration> for Samples {
    fn from_iter<I: IntoIterator<Item = Duration>>(times: I) -> Self {
        times.into_iter().map(|time| time.as_secs_f64() * 1000.0).collect()
    }
}

impl Samples {
    pub fn percentile(&self, percent: usize) -> f64 {
        self.0[((self.0.len() - 1) * percent).div_ceil(100)]
    }

    pub fn median(&self) -> f64 {
        self.percentile(50)
    }

    /// Prints them, and returns their median.
    pub fn report(&self, what: &str, unit: &str) -> f64 {
        let [least, median, most] = [0, 50, 100].map(|percent| rounded(self.percentile(percent)));
        print(what, &median, &format!("{unit} ({least} to {most}, of {})", self.0.len()));
        self.median()
    }
}

#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

impl Target {
    pub fn is_met_by(self, value: f64) -> bool {
        match self {
            Self::AtLeast(least) => value >= least,
            Self::AtMost(most) => value <= most,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::AtLeast(least) => write!(formatter, "at least {least}"),
            Self::AtMost(most) => write!(formatter, "at most {most}"),
        }
    }
}

/// Prints a figure, and whether it meets its target. A miss makes the run fail, once all of its parts are done.
pub fn report_against(what: &str, value: f64, unit: &str, target: Target) {
    let (is_met, value) = (target.is_met_by(value), rounded(value));
    let verdict = if is_met { "met" } else { "MISSED" };
    print(what, &value, &format!("{unit}; the target of {target} is {verdict}"));
    if !is_met {
        let name = match what.strip_prefix("  ") {
            Some(detail) => format!("{} ({detail})", SUBJECT.with_borrow(String::clone)),
            None => what.to_owned(),
        };
        note_miss(format!("{name} is {}, and should be {target}", format!("{value} {unit}").trim_end()));
    }
}

pub fn report(what: &str, value: f64, unit: &str) {
    print(what, &rounded(value), unit);
}

/// Measures a rate with each of several settings, prints them all, and returns the setting with the highest.
pub fn best_of(what: &str, settings: &[usize], rate: impl Fn(usize) -> f64) -> usize {
    let rates = Vec::from_iter(settings.iter().map(|&setting| (setting, rate(setting))));
    let &(best, _) = rates.iter().max_by(|one, other| one.1.total_cmp(&other.1)).expect("there is a setting");
    let tried = Vec::from_iter(rates.iter().map(|(setting, rate)| format!("{} with {setting}", rounded(*rate))));
    print(what, &best.to_string(), &format!("(a second: {})", tried.join(", ")));
    best
}

pub fn note_miss(miss: String) {
    MISSES.with_borrow_mut(|misses| misses.push(miss));
}

/// The misses since the last call.
pub fn take_misses() -> Vec<String> {
    MISSES.take()
}

fn print(what: &str, value: &str, rest: &str) {
    if !what.starts_with(' ') {
        SUBJECT.set(what.to_owned());
    }
    println!("  {what:<62} {value:>8} {rest}");
}

/// Formats a value with three significant digits, or with none after the point if it is whole or large.
fn rounded(value: f64) -> String {
    let decimals = if value.fract() == 0.0 { 0.0 } else { (2.0 - value.abs().log10().floor()).max(0.0) };
    format!("{value:.*}", decimals as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_miss_is_kept_under_the_name_of_its_figure() {
        report("Bookings", 700.0, "a second");
        report_against("  to a peer", 0.7, "times", Target::AtLeast(1.2));
        report_against("  median", 2.0, "ms", Target::AtMost(2.0));
        report_against("Not a number", f64::NAN, "", Target::AtMost(0.0));
        let misses = take_misses();
        assert_eq!(misses[0], "Bookings (to a peer) is 0.700 times, and should be at least 1.2");
        assert_eq!(misses[1..], ["Not a number is NaN, and should be at most 0"]);
        assert!(take_misses().is_empty());
    }
}
