//! A user's resource limits, as `limits.conf` would set them for a login.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use nix::libc::RLIM_INFINITY;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::Group;

use crate::os::account::Account;
use crate::os::files;

/// Each item of `limits.conf`, with its resource and the size of its unit. `locks` is left out, because that limit
/// carries a job's process mark.
const ITEMS: [(&str, Resource, u64); 13] = [
    ("as", Resource::RLIMIT_AS, 1024),
    ("core", Resource::RLIMIT_CORE, 1024),
    ("cpu", Resource::RLIMIT_CPU, 60),
    ("data", Resource::RLIMIT_DATA, 1024),
    ("fsize", Resource::RLIMIT_FSIZE, 1024),
    ("memlock", Resource::RLIMIT_MEMLOCK, 1024),
    ("msgqueue", Resource::RLIMIT_MSGQUEUE, 1),
    ("nofile", Resource::RLIMIT_NOFILE, 1),
    ("nproc", Resource::RLIMIT_NPROC, 1),
    ("rss", Resource::RLIMIT_RSS, 1024),
    ("rtprio", Resource::RLIMIT_RTPRIO, 1),
    ("sigpending", Resource::RLIMIT_SIGPENDING, 1),
    ("stack", Resource::RLIMIT_STACK, 1024),
];

/// A line for the user beats one for a group, which beats one for all. Among equals the last counts.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Specificity {
    Everyone,
    Group,
    User,
}

/// The soft and the hard limit of each resource. One that the files do not name is copied from this process.
#[derive(Clone)]
pub struct UserLimits(Vec<(Resource, u64, u64)>);

impl UserLimits {
    /// Reads `limits.conf` and `limits.d` in `folder`. Like PAM, it skips a line that it cannot parse.
    pub fn read(folder: &Path, account: &Account) -> Self {
        let mut paths = files::entries(&folder.join("limits.d")).unwrap_or_default();
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "conf"));
        paths.sort();
        paths.insert(0, folder.join("limits.conf"));
        let mut chosen = BTreeMap::new();
        for bytes in paths.iter().filter_map(|path| fs::read(path).ok()) {
            for line in String::from_utf8_lossy(&bytes).lines() {
                let Some((specificity, kind, resource, value)) = rule(line, account) else { continue };
                for side in ["soft", "hard"].into_iter().filter(|side| kind == "-" || kind.eq_ignore_ascii_case(side)) {
                    let known = chosen.entry((resource, side)).or_insert((specificity, value));
                    if specificity >= known.0 {
                        *known = (specificity, value);
                    }
                }
            }
        }
        let limit = |&(_, resource, _): &(_, Resource, _)| {
            let (soft, hard) = getrlimit(resource).ok()?;
            let given = |side, own| chosen.get(&(resource, side)).map_or(own, |(_, value)| *value);
            let (soft, hard) = (given("soft", soft), given("hard", hard));
            Some((resource, soft.min(hard), hard))
        };
        Self(ITEMS.iter().filter_map(limit).collect())
    }

    /// A hard limit that this process may not raise stays as it is. Safe between `fork` and `exec`.
    pub fn apply(&self) -> nix::Result<()> {
        self.0.iter().try_for_each(|&(resource, soft, hard)| {
            let within_own = |_| getrlimit(resource).and_then(|(_, most)| setrlimit(resource, soft.min(most), most));
            setrlimit(resource, soft, hard).or_else(within_own)
        })
    }
}

/// Parses a line that applies to the account, into its specificity, its kind (`soft`, `hard` or `-`), its resource and
/// its value.
fn rule<'a>(line: &'a str, account: &Account) -> Option<(Specificity, &'a str, Resource, u64)> {
    let [domain, kind, item, value] = line.split('#').next()?.split_whitespace().collect::<Vec<_>>()[..] else {
        return None;
    };
    let &(_, resource, unit) = ITEMS.iter().find(|(name, ..)| name.eq_ignore_ascii_case(item))?;
    let value = match value.to_ascii_lowercase().as_str() {
        "unlimited" | "infinity" | "-1" if resource == Resource::RLIMIT_NOFILE => {
            files::read_number(Path::new("/proc/sys/fs/nr_open"))?
        }
        "unlimited" | "infinity" | "-1" => RLIM_INFINITY,
        number => number.parse::<u64>().ok()?.saturating_mul(unit),
    };
    Some((specificity(domain, account)?, kind, resource, value))
}

/// `None` if the first word of a line does not cover the account.
fn specificity(domain: &str, account: &Account) -> Option<Specificity> {
    let is_member = |gid: u32| account.groups.iter().any(|own| own.as_raw() == gid);
    // `A:B`, `A:` with no upper end, or `:B` for exactly B.
    let covers = |(low, high): (&str, &str), id: u32| match (low.parse::<u32>().ok(), high.parse::<u32>().ok()) {
        (None, exactly) => exactly == Some(id),
        (Some(low), high) => (low..=high.unwrap_or(u32::MAX)).contains(&id),
    };
    let (applies, specificity) = match domain.strip_prefix('@').map(|group| (group, group.split_once(':'))) {
        Some((_, Some(("", gid)))) => (is_member(gid.parse().ok()?), Specificity::Group),
        Some((_, Some(range))) => (covers(range, account.gid.as_raw()), Specificity::Group),
        Some((name, None)) => (is_member(Group::from_name(name).ok()??.gid.as_raw()), Specificity::Group),
        None if domain == "*" => (true, Specificity::Everyone),
        None => (
            domain.split_once(':').map_or(domain == account.name, |ids| covers(ids, account.uid.as_raw())),
            Specificity::User,
        ),
    };
    // Lines for a group or for everyone do not apply to root.
    (applies && (specificity == Specificity::User || !account.uid.is_root())).then_some(specificity)
}
