//! From a Slurm site's configuration to a fleet file and a policy.

mod lines;
mod nodes;
mod policy;

use std::collections::BTreeSet;

pub use lines::{Line, parse_lines};

use crate::fleet::policy_text;

#[derive(Clone, Debug)]
pub struct Imported {
    /// It includes the policy.
    pub fleet: String,
    pub policy: String,
    pub nodes: usize,
    pub skipped: Vec<SkippedSetting>,
}

/// A setting that was not carried over.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SkippedSetting {
    pub location: String,
    pub setting: String,
    pub why: &'static str,
}

const NO_COUNTERPART: &str = "Berth has no such setting";
const OWN_DAEMONS: &str = "not needed: it concerns Slurm's own daemons";
const MEMORY: &str = "a job that names no memory gets it in proportion to its CPUs";

/// By how a key starts, in lower case.
const ADVICE: [(&str, &str); 9] = [
    (
        "slurm auth cred statesave proctrack taskplugin jobacctgather jobcomp mpidefault switchtype plugin controlmachine \
      controladdr backup messagetimeout returntoservice inactivelimit waittime minjobage tmpfs nodeaddr nodehostname \
      port bcastaddr communication debugflags logtime treewidth grestypes launch",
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
struct SkippedSettings(Vec<SkippedSetting>, BTreeSet<SkippedSetting>);

impl SkippedSettings {
    fn add(&mut self, line: &Line, setting: String, why: &'static str) {
        let note = SkippedSetting { location: line.location.clone(), setting, why };
        if self.1.insert(note.clone()) {
            self.0.push(note);
        }
    }

    /// Each pair of the line but those whose keys `carried` lists, in lower case.
    fn add_all_except(&mut self, line: &Line, carried: &str) {
        for (key, value) in &line.pairs {
            let lower = key.to_ascii_lowercase();
            let is_usual_state = lower == "state" && ["up", "unknown"].contains(&&*value.to_ascii_lowercase());
            if !is_usual_state && !carried.split_whitespace().any(|known| known == lower) {
                let advice =
                    ADVICE.iter().find(|(starts, _)| starts.split_whitespace().any(|it| lower.starts_with(it)));
                // Passwords are not for the screen.
                let shown = if lower.ends_with("pass") { "..." } else { value.as_str() };
                self.add(line, format!("{key}={shown}"), advice.map_or(NO_COUNTERPART, |(_, why)| why));
            }
        }
    }
}

/// The lines have their includes in place. An error names the line at fault.
pub fn import(slurm: &[Line], gres: &[Line]) -> Result<Imported, String> {
    let mut notes = SkippedSettings::default();
    let nodes = nodes::read(slurm, gres, &mut notes)?;
    let policy = policy_text(&policy::read(slurm, &nodes, &mut notes)?.with_changed_keys_set());
    let fleet = format!("{policy}{}", nodes::tables(&nodes));
    crate::fleet::parse(&fleet).map_err(|cause| format!("it makes no valid fleet file: {cause}"))?;
    notes.0.sort_by_key(|note| note.why == OWN_DAEMONS);
    Ok(Imported { fleet, policy, nodes: nodes.len(), skipped: notes.0 })
}

/// The lines about `key`, each with the pairs of the `DEFAULT` lines before it.
fn with_defaults(lines: &[Line], key: &str) -> Vec<Line> {
    let (mut defaults, mut found) = (Vec::new(), Vec::new());
    for line in lines {
        match line.leading_value(key) {
            Some(name) if name.eq_ignore_ascii_case("default") => defaults = line.with_defaults(&defaults).pairs,
            Some(_) => found.push(line.with_defaults(&defaults)),
            None => {}
        }
    }
    found
}
