//! Samples, and the lines that report them.

use std::time::Duration;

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
        println!("  {what:<62} {median:>8} {unit} ({least} to {most}, of {})", self.0.len());
        self.median()
    }
}

pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

/// Prints a figure, and whether it meets its target.
pub fn report_against(what: &str, value: f64, unit: &str, target: Target) {
    let (is_met, bound, side) = match target {
        Target::AtLeast(least) => (value >= least, least, "least"),
        Target::AtMost(most) => (value <= most, most, "most"),
    };
    let verdict = if is_met { "met" } else { "MISSED" };
    println!("  {what:<62} {:>8} {unit}; the target of at {side} {bound} is {verdict}", rounded(value));
}

pub fn report(what: &str, value: f64, unit: &str) {
    println!("  {what:<62} {:>8} {unit}", rounded(value));
}

/// Formats a value with three significant digits, or with none after the point if it is whole or large.
fn rounded(value: f64) -> String {
    let decimals = if value.fract() == 0.0 { 0.0 } else { (2.0 - value.abs().log10().floor()).max(0.0) };
    format!("{value:.*}", decimals as usize)
}
