//! Fluxion's recorded matches, from the folder that `BERTH_CORPUS` names.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use berth_formats::fleet::{self, FleetFile};
use berth_formats::flux::Selection;
use berth_formats::idset;
use berth_ledger::{Claim, Graph, Placement, RequestSpec, Share, Time, Vertex, Window};
use serde_json::Value;

use super::*;
use crate::MatchedVertex;
use crate::offline::{
    self, ExistingAllocation, ExistingClaim, ExistingShare, GpuRef, OfflinePlan, PlanError, Snapshot,
};

type Listing = BTreeSet<(String, u64, bool)>;

/// Fluxion calls a request unsatisfiable while its nodes are down. Here it waits for them.
const WAIT_FOR_NODES_THAT_ARE_DOWN: [&str; 2] = ["status-13-high", "status-17-hinodex"];

#[derive(Debug, thiserror::Error)]
#[error("{ours}, not {recorded}")]
struct Mismatch {
    ours: String,
    recorded: String,
}

struct Replay<'a> {
    folder: &'a Path,
    fleet: &'a FleetFile,
    graph: Arc<Graph>,
    policy: MatchPolicy,
    held: BTreeMap<u64, ExistingAllocation>,
    waits: bool,
}

impl Replay<'_> {
    fn plan(&self, step: &Value) -> Result<OfflinePlan, PlanError> {
        let mut jobspec = jobspec::parse(&std::fs::read(self.folder.join(text(&step["jobspec"]))).unwrap()).unwrap();
        jobspec.nested.match_policy = Some(self.policy);
        let mut spec = RequestSpec { limit: jobspec.limit, ..RequestSpec::default() };
        spec.resources.nested = Some(Arc::new(jobspec.nested));
        let (draft, held) =
            (SubmissionDraft { spec, ..draft(Kind::StreamedJob, "") }, self.held.values().cloned().collect());
        let (nodes, policy, user) = (self.fleet.nodes(), self.fleet.offline_policy(), "ana".parse().unwrap());
        offline::plan(nodes, self.graph.clone(), policy, held, user, draft, Time::default())
    }

    /// The error says how the answer differs from the recorded one.
    fn step(&mut self, step: &Value) -> Result<(), Mismatch> {
        let (operation, expect) = (text(&step["op"]), &step["expect"]);
        match operation {
            // It stays as an allocation that has ended, since the first policy remembers where jobs have been.
            "cancel" => {
                let ended = Window { start: Time::default(), end: Time::default() };
                self.held.entry(step["job"].as_u64().unwrap()).and_modify(|held| held.window = Some(ended));
            }
            "set_status" => {
                let set = |vertex: &Vertex| match vertex.path.as_str() == step["path"] {
                    true => Vertex { down: step["to"] == "down", ..vertex.clone() },
                    false => vertex.clone(),
                };
                self.graph =
                    Graph::new(self.graph.vertices().iter().map(|it| set(&it.vertex)).collect()).unwrap().into();
            }
            "find" => {
                let (nodes, held) =
                    (offline::as_newly_joined(self.fleet.nodes(), &self.graph), self.held.values().cloned());
                let now =
                    Snapshot::new(nodes, self.graph.clone(), self.fleet.offline_policy(), held.collect()).unwrap();
                let criteria = text(&step["query"]).parse().unwrap();
                let found = Selection::find(now.ledger.fleet(), &now.calendar, Time::default(), &criteria).unwrap();
                let found = found.vertices().map(|it| (it.vertex.path.to_string(), it.count, it.exclusive));
                return same(found.collect(), expect);
            }
            "satisfiability" => return agree(self.plan(step).is_ok(), expect["status"] == "satisfiable"),
            _ => return self.allocate(step, operation == "allocate_orelse_reserve"),
        }
        Ok(())
    }

    fn allocate(&mut self, step: &Value, may_reserve: bool) -> Result<(), Mismatch> {
        let (planned, expect) = (self.plan(step), &step["expect"]);
        if let Some(satisfiable) = expect["satisfiable"].as_bool() {
            agree(planned.is_ok(), satisfiable || self.waits)?;
        }
        let placement = planned.as_ref().ok().and_then(|planned| planned.allocation.placement());
        let placement = placement.filter(|placement| may_reserve || placement.window.start == Time::default());
        agree(placement.map(|placement| placement.window.start.millis() / 1000), expect["at"].as_i64())?;
        let (Some(placement), Ok(OfflinePlan { listed, .. })) = (placement, &planned) else { return Ok(()) };
        self.held.insert(step["job"].as_u64().unwrap(), held(placement, listed.iter().flatten()));
        same(listed.iter().flatten().map(|it| (it.path.to_string(), it.count, it.exclusive)).collect(), expect)
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn agree<T: PartialEq + std::fmt::Debug>(ours: T, theirs: T) -> Result<(), Mismatch> {
    if ours == theirs { Ok(()) } else { Err(Mismatch { ours: format!("{ours:?}"), recorded: format!("{theirs:?}") }) }
}

/// As `plan --json` prints it and `--held` reads it.
fn held<'a>(placement: &Placement, listed: impl Iterator<Item = &'a MatchedVertex>) -> ExistingAllocation {
    let share = |share: &Share| ExistingShare {
        node: share.node.clone(),
        cores: share.cores.clone(),
        gpus: share.gpus.iter().map(|gpu| GpuRef::Index(gpu.index)).collect(),
        memory_mib: share.memory_mib,
    };
    let claim = |it: &Claim| ExistingClaim { path: it.path.clone(), amount: Some(it.amount), exclusive: it.exclusive };
    let claims = placement.claims.pools.iter().chain(&placement.claims.groups).map(claim);
    let vertex =
        |it: &MatchedVertex| ExistingClaim { path: it.path.clone(), amount: Some(it.count), exclusive: it.exclusive };
    let claims = claims.chain(listed.map(vertex)).collect();
    let shares = placement.shares.iter().map(share).collect();
    ExistingAllocation { id: None, window: Some(placement.window), is_job: true, shares, claims }
}

/// Any part of a recorded path may end in an idset.
fn spelled_out(path: &str) -> Vec<String> {
    let Some((before, (ids, after))) = path.split_once('[').and_then(|(a, rest)| Some((a, rest.split_once(']')?)))
    else {
        return vec![path.to_owned()];
    };
    idset::parse(ids).unwrap().iter().flat_map(|id| spelled_out(&format!("{before}{id}{after}"))).collect()
}

fn same(ours: Listing, expect: &Value) -> Result<(), Mismatch> {
    let mut theirs = Listing::new();
    for vertex in expect["vertices"].as_array().unwrap() {
        let (count, exclusive) = (vertex["count"].as_u64().unwrap(), vertex["exclusive"] == true);
        theirs.extend(spelled_out(text(&vertex["path"])).into_iter().map(|path| (path, count, exclusive)));
    }
    let few = |a: &Listing, b: &Listing| Vec::from_iter(a.difference(b).take(3).cloned());
    agree(few(&ours, &theirs), few(&theirs, &ours))
}

#[test]
#[ignore = "needs the corpus"]
fn needs_corpus_every_scenario_gives_its_recorded_answers() {
    let folder = crate::tests::corpus("flux");
    let read = |name: &str| std::fs::read_to_string(folder.join(name)).unwrap();
    let (mut fleets, mut differences) = (BTreeMap::new(), Vec::new());
    for line in read("matches.jsonl").lines() {
        let scenario: Value = serde_json::from_str(line).unwrap();
        let (id, graph) = (text(&scenario["id"]), text(&scenario["graph"]));
        let fleet = &*fleets.entry(graph.to_owned()).or_insert_with(|| fleet::parse(&read(graph)).unwrap());
        let policy = MatchPolicy::NAMED.into_iter().find(|(name, _)| scenario["policy"] == *name).unwrap().1;
        let (graph, waits) = (fleet.graph.clone(), WAIT_FOR_NODES_THAT_ARE_DOWN.contains(&id));
        let mut replay = Replay { folder: &folder, fleet, graph, policy, held: BTreeMap::new(), waits };
        let mut steps = (1..).zip(scenario["steps"].as_array().unwrap());
        let difference = steps.find_map(|(at, step)| Some((at, &step["jobspec"], replay.step(step).err()?)));
        differences.extend(difference.map(|(at, jobspec, how)| format!("{id}, step {at}, {jobspec}: {how}")));
    }
    assert!(!fleets.is_empty() && differences.is_empty(), "{} differ:\n{}", differences.len(), differences.join("\n"));
}
