//! The settings that an import does not carry over, each with advice.

use std::collections::BTreeSet;

use super::lines::Line;

/// A setting that was not carried over.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SkippedSetting {
    pub location: String,
    pub setting: String,
    pub why: &'static str,
}

pub(super) const NO_COUNTERPART: &str = "Berth has no such setting";
const OWN_DAEMONS: &str = "not needed: it concerns Slurm's own daemons";
const MEMORY: &str = "a job that names no memory gets it in proportion to its CPUs";

/// The advice for keys that start with any of these words, in lower case.
const ADVICE: [(&str, &str); 9] = [
    (
        "slurm auth cred statesave proctrack taskplugin jobacctgather jobcomp mpidefault switchtype plugin \
         controlmachine controladdr backup messagetimeout returntoservice inactivelimit waittime minjobage tmpfs \
         nodeaddr nodehostname port bcastaddr communication debugflags logtime treewidth grestypes launch",
        OWN_DAEMONS,
    ),
    (
        "accounting allowaccounts denyaccounts allowqos denyqos qos",
        "accounts live in Slurm's database; add them under [policy.accounts]",
    ),
    ("allowgroups", "list the members under the partition's `users`; until then it is open to all"),
    ("defmem", MEMORY),
    ("prolog epilog healthcheck", "the agent's settings name such scripts"),
    ("preempt", "only a job that asks with --preemptible gives way"),
    ("priority scheduler fairshare", "Berth backfills, in fair-share order; shares and priorities are in the policy"),
    ("clustername", "export it as SLURM_CLUSTER_NAME if scripts name it"),
    ("state reason downnodes", "everything starts out up; use `berth drain`"),
];

#[derive(Default)]
pub(super) struct SkippedSettings {
    in_order: Vec<SkippedSetting>,
    seen: BTreeSet<SkippedSetting>,
}

impl SkippedSettings {
    pub fn add(&mut self, line: &Line, setting: String, why: &'static str) {
        let skipped = SkippedSetting { location: line.location.clone(), setting, why };
        if self.seen.insert(skipped.clone()) {
            self.in_order.push(skipped);
        }
    }

    /// Adds each pair of the line, except those whose keys `carried` lists in lower case.
    pub fn add_all_except(&mut self, line: &Line, carried: &str) {
        for (key, value) in &line.pairs {
            let lower = key.to_ascii_lowercase();
            let is_usual_state = lower == "state" && ["up", "unknown"].contains(&&*value.to_ascii_lowercase());
            if !is_usual_state && !carried.split_whitespace().any(|known| known == lower) {
                // A password must not reach the screen.
                let shown = if lower.ends_with("pass") { "..." } else { value.as_str() };
                self.add(line, format!("{key}={shown}"), advice(&lower));
            }
        }
    }

    /// Those about Slurm's own daemons come last, since nobody needs to act on them.
    pub fn into_list(mut self) -> Vec<SkippedSetting> {
        self.in_order.sort_by_key(|skipped| skipped.why == OWN_DAEMONS);
        self.in_order
    }
}

fn advice(key: &str) -> &'static str {
    let matching =
        ADVICE.iter().find(|(prefixes, _)| prefixes.split_whitespace().any(|prefix| key.starts_with(prefix)));
    matching.map_or(NO_COUNTERPART, |(_, advice)| advice)
}
