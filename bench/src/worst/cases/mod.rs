//! The cases, and the calls of the API that need none.

mod arrays;
mod calendar;
mod queues;
mod sizes;
mod streams;

use super::jobs::Mix;
use super::stage::Stage;

pub struct Case {
    pub name: &'static str,
    /// The calls whose worst it is, without their services.
    calls: &'static str,
    /// The full size, and what it counts.
    pub size: usize,
    pub counts: &'static str,
    pub mixes: &'static [Mix],
    pub run: fn(&mut Stage),
}

const fn case(
    name: &'static str,
    calls: &'static str,
    (size, counts): (usize, &'static str),
    mixes: &'static [Mix],
    run: fn(&mut Stage),
) -> Case {
    Case { name, calls, size, counts, mixes, run }
}

const LIKE: &[Mix] = &[Mix::Like];
const BOTH: &[Mix] = &[Mix::Like, Mix::Unlike];

/// Calls that have no case, and why.
const EXEMPT: [(&str, &str); 5] = [
    ("Init", "There is no cluster before it, and it names at most five members"),
    ("Status MoveMember AcceptTime", "Its cost depends only on the number of members, which is at most seven"),
    ("ReplaceMember", "It does what AddMember and RemoveMember do"),
    ("Join Renew Vouch Entrust FinishRotation", "It signs or stores one certificate, and bypasses the scheduler"),
    ("RevokeToken Revoke", "It is one small edit of the registry, and bypasses the scheduler"),
];

pub fn all() -> impl Iterator<Item = &'static Case> {
    [queues::CASES, calendar::CASES, arrays::CASES, sizes::CASES, streams::CASES].into_iter().flatten()
}

/// The calls of the API that have neither a case nor a reason to have none.
pub fn uncovered_calls() -> Vec<String> {
    let lists = all().map(|case| case.calls).chain(EXEMPT.map(|(calls, _)| calls));
    let covered = Vec::from_iter(lists.flat_map(str::split_whitespace));
    let paths = berth_proto::methods(berth_proto::DESCRIPTORS).unwrap().into_iter().map(|(path, _)| path);
    paths.filter(|path| !covered.iter().any(|call| path.ends_with(&format!("/{call}")))).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_call_has_a_case_or_a_reason() {
        assert_eq!(super::uncovered_calls(), [""; 0]);
    }
}
