//! How Slurm writes times, lengths of time, sizes and lists.

use berth_cli_common::text::joined;
use berth_formats::{hostlist, idset};
use berth_ledger::IndexSet;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use nix::unistd::{Group, User};

use crate::environment::variable;

pub fn now() -> i64 {
    Timestamp::now().as_second()
}

/// Formats a time as Slurm does, or gives `none` if the time is not known.
pub fn date(seconds: Option<i64>, none: &str) -> String {
    let own = variable("SLURM_TIME_FORMAT").filter(|format| format.contains('%'));
    seconds.and_then(|seconds| local(seconds, own.as_deref().unwrap_or("%FT%T"))).unwrap_or_else(|| none.into())
}

/// The line that starts a long listing.
pub fn dateline() -> String {
    local(now(), "%a %b %d %T %Y\n").unwrap_or_default()
}

fn local(seconds: i64, format: &str) -> Option<String> {
    jiff::fmt::strtime::format(format, &Timestamp::from_second(seconds).ok()?.to_zoned_datetime(TimeZone::system()))
        .ok()
}

/// Formats a duration as `0:09`, `1:30:00` or `1-02:00:00`.
pub fn short_duration(seconds: i64) -> String {
    match seconds.max(0) {
        left @ ..3600 => format!("{}:{:02}", left / 60, left % 60),
        left @ ..86_400 => format!("{}:{:02}:{:02}", left / 3600, left / 60 % 60, left % 60),
        left => long_duration(left),
    }
}

/// Formats a duration as `00:00:09` or `1-02:00:00`.
pub fn long_duration(seconds: i64) -> String {
    let left = seconds.max(0);
    let days = if left < 86_400 { String::new() } else { format!("{}-", left / 86_400) };
    format!("{days}{:02}:{:02}:{:02}", left / 3600 % 24, left / 60 % 60, left % 60)
}

/// Formats CPU time, with milliseconds if it is under an hour: `01:02.345`.
pub fn cpu_time(millis: u64) -> String {
    match millis {
        1..3_600_000 => format!("{:02}:{:02}.{:03}", millis / 60_000, millis / 1000 % 60, millis % 1000),
        _ => long_duration((millis / 1000) as i64),
    }
}

#[derive(Clone, Copy, Default)]
pub enum Units {
    /// The largest unit in which the size is a whole number.
    #[default]
    Exact,
    /// One fixed unit: its size in KiB, and its letter.
    Fixed(u64, char),
}

impl Units {
    pub const MEBIBYTES: Self = Self::Fixed(1 << 10, 'M');
    pub const KIBIBYTES: Self = Self::Fixed(1, 'K');

    pub fn parse(text: &str) -> Option<Self> {
        let (power, letter) =
            "KMGTP".char_indices().find(|(_, letter)| text.eq_ignore_ascii_case(&letter.to_string()))?;
        Some(Self::Fixed(1 << (10 * power), letter))
    }

    pub fn size(self, mib: u64) -> String {
        let kib = mib.saturating_mul(1024);
        match self {
            _ if mib == 0 => "0".into(),
            Self::Fixed(unit, letter) if kib.is_multiple_of(unit) => format!("{}{letter}", kib / unit),
            Self::Fixed(unit, letter) => format!("{:.2}{letter}", kib as f64 / unit as f64),
            Self::Exact if mib.is_multiple_of(1 << 20) => format!("{}T", mib >> 20),
            Self::Exact if mib.is_multiple_of(1 << 10) => format!("{}G", mib >> 10),
            Self::Exact => format!("{mib}M"),
        }
    }
}

/// Slurm's trackable resources.
#[derive(Clone, Copy, Default)]
pub struct Tres {
    pub cpus: u64,
    pub memory_mib: u64,
    pub nodes: u64,
    pub gpus: u64,
}

impl Tres {
    pub const CONTROLLER: &str = "cpu mem node billing gres/gpu";
    pub const ACCOUNTS: &str = "billing cpu gres/gpu mem node";

    /// Lists the resources that `order` names, in that order, and leaves out those that are zero.
    pub fn text(self, order: &str, units: Units) -> String {
        let one = |name| match name {
            "mem" => (name, units.size(self.memory_mib)),
            "node" => (name, self.nodes.to_string()),
            "gres/gpu" => (name, self.gpus.to_string()),
            _ => (name, self.cpus.to_string()),
        };
        let all = order.split(' ').map(one).filter(|(_, amount)| amount != "0");
        joined(all.map(|(name, amount)| format!("{name}={amount}")), ",")
    }
}

impl std::iter::Sum for Tres {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, one| Self {
            cpus: sum.cpus + one.cpus,
            memory_mib: sum.memory_mib + one.memory_mib,
            nodes: sum.nodes + one.nodes,
            gpus: sum.gpus + one.gpus,
        })
    }
}

pub fn or_placeholder(text: impl ToString, none: &str) -> String {
    let text = text.to_string();
    if text.is_empty() { none.into() } else { text }
}

pub fn or_null(text: impl ToString) -> String {
    or_placeholder(text, "(null)")
}

pub fn compress_hosts<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    hostlist::compress(Vec::from_iter(names).iter().map(AsRef::as_ref))
}

pub fn indices(set: &IndexSet) -> String {
    idset::format_runs(set.runs())
}

/// A user's ids on this host. As in Slurm, an unknown user gets the ids of `nobody`.
pub struct UnixUser {
    pub uid: u32,
    pub gid: u32,
}

impl UnixUser {
    pub fn named(name: &str) -> Self {
        const NOBODY: u32 = 65_534;
        let known = User::from_name(name).ok().flatten();
        known.map_or(Self { uid: NOBODY, gid: NOBODY }, |user| Self { uid: user.uid.as_raw(), gid: user.gid.as_raw() })
    }

    pub fn group(&self) -> String {
        Group::from_gid(self.gid.into()).ok().flatten().map_or_else(|| self.gid.to_string(), |group| group.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lengths_and_sizes_are_written_as_slurm_writes_them() {
        assert_eq!([-1, 9, 3599, 5400, 93_600].map(short_duration), ["0:00", "0:09", "59:59", "1:30:00", "1-02:00:00"]);
        assert_eq!([9, 5400].map(long_duration), ["00:00:09", "01:30:00"]);
        assert_eq!([0, 62_345, 3_600_000].map(cpu_time), ["00:00:00", "01:02.345", "01:00:00"]);
        assert_eq!([0, 1500, 2048, 1 << 20].map(|mib| Units::Exact.size(mib)), ["0", "1500M", "2G", "1T"]);
        assert_eq!(["g", "K"].map(|unit| Units::parse(unit).unwrap().size(1536)), ["1.50G", "1572864K"]);
    }
}
