//! Which allocations a listing or a watch is about.

use std::collections::BTreeSet;
use std::str::FromStr;

use berth_ledger::{
    Allocation, AllocationId, GpuUuid, InvalidName, Label, Ledger, NodeName, Phase, Time, UserName, Window,
};
use berth_proto::convert::{InvalidMessage, name, optional_name, time};
use berth_proto::refusal::Reason;
use berth_proto::{MAX_FILTER_NAMES, v1};
use tonic::Status;

use super::times;
use crate::state::index::Term;

const MAX_IDS: usize = 100_000;

/// An empty set matches anything.
pub struct Filter {
    /// Sorted.
    pub(super) ids: Vec<AllocationId>,
    users: BTreeSet<UserName>,
    states: BTreeSet<v1::State>,
    kinds: BTreeSet<v1::Kind>,
    pub(super) nodes: BTreeSet<NodeName>,
    pub(super) gpu: Option<GpuUuid>,
    pub(super) during: Option<Window>,
    names: BTreeSet<String>,
    accounts: BTreeSet<Label>,
    pub(super) array: Option<AllocationId>,
    within: Option<AllocationId>,
    pub(super) live_since: Option<Time>,
}

pub(super) fn check_count(field: &'static str, count: usize, max: usize) -> Result<(), InvalidMessage> {
    if count > max {
        Err(InvalidMessage::field(field, format!("there are {count}; the limit is {max}")))
    } else {
        Ok(())
    }
}

/// The values of a field that takes one, and of its twin that takes a list.
fn either(one: String, (field, list): (&'static str, Vec<String>)) -> Result<Vec<String>, InvalidMessage> {
    check_count(field, list.len(), MAX_FILTER_NAMES)?;
    match (one.is_empty(), list.is_empty()) {
        (true, _) => Ok(list),
        (false, true) => Ok(vec![one]),
        (false, false) => Err(InvalidMessage::field(field, "give this list or the field for one, not both")),
    }
}

fn parse_all<N>(field: &'static str, texts: Vec<String>) -> Result<BTreeSet<N>, InvalidMessage>
where
    N: FromStr<Err = InvalidName> + Ord,
{
    texts.iter().map(|text| name(field, text)).collect()
}

fn parse_enums<E>(field: &'static str, numbers: &[i32]) -> Result<BTreeSet<E>, InvalidMessage>
where
    E: TryFrom<i32, Error = prost::UnknownEnumValue> + Ord,
{
    numbers.iter().map(|&number| E::try_from(number).map_err(|cause| InvalidMessage::field(field, cause))).collect()
}

/// Turns `node:index` into the UUID that it stands for now.
fn parse_gpu(text: &str, ledger: &Ledger) -> Result<Option<GpuUuid>, Status> {
    let Some((node, index)) = text.split_once(':') else { return Ok(optional_name("gpu", text)?) };
    let index: u32 =
        index.parse().map_err(|_| InvalidMessage::field("gpu", "write a UUID, or node:index such as gpu01:0"))?;
    let node: NodeName = name("gpu", node)?;
    let gpu = ledger.fleet().node(node.as_str()).and_then(|node| node.spec.gpus.iter().find(|gpu| gpu.index == index));
    let unknown = || Reason::NotFound.status(format!("there is no GPU {node}:{index}; `berth gpus` lists them"));
    Ok(Some(gpu.ok_or_else(unknown)?.uuid.clone()))
}

impl Filter {
    pub fn new(mut wire: v1::Filter, ledger: &Ledger) -> Result<Self, Status> {
        times::filter_to_ledger(ledger.header(), &mut wire);
        check_count("ids", wire.ids.len(), MAX_IDS)?;
        let mut ids = Vec::from_iter(wire.ids.iter().copied().map(AllocationId));
        ids.sort_unstable();
        ids.dedup();
        let (from, to) =
            (wire.from.map(|at| time("from", at)).transpose()?, wire.to.map(|at| time("to", at)).transpose()?);
        Ok(Self {
            ids,
            users: parse_all("user", either(wire.user, ("users", wire.users))?)?,
            states: parse_enums("states", &wire.states)?,
            kinds: parse_enums("kinds", &wire.kinds)?,
            nodes: parse_all("node", either(wire.node, ("nodes", wire.nodes))?)?,
            gpu: parse_gpu(&wire.gpu, ledger)?,
            during: from.or(to).map(|_| Window { start: from.unwrap_or(Time::MIN), end: to.unwrap_or(Time::MAX) }),
            names: BTreeSet::from_iter(either(wire.name, ("names", wire.names))?),
            accounts: parse_all("account", either(wire.account, ("accounts", wire.accounts))?)?,
            array: Some(AllocationId(wire.array)).filter(|id| id.0 > 0),
            live_since: wire.live_since.map(|at| time("live_since", at)).transpose()?,
            within: Some(AllocationId(wire.within)).filter(|id| id.0 > 0),
        })
    }

    pub(super) fn asks_for_ended(&self) -> bool {
        !self.ids.is_empty() || self.states.iter().any(|state| state.end_state().is_some())
    }

    pub(super) fn names_id(&self, id: AllocationId) -> bool {
        self.ids.binary_search(&id).is_ok()
    }

    /// Only a state or a time can match some of an array's tasks and not the others.
    pub(super) fn may_split_arrays(&self) -> bool {
        !self.states.is_empty() || self.during.is_some() || !self.kinds.is_empty()
    }

    pub fn matches(&self, allocation: &Allocation) -> bool {
        let shares = || allocation.placement().into_iter().flat_map(|placement| &placement.shares);
        let overlaps = |during: Window| {
            allocation.visible_window().is_some_and(|held| held.end > during.start && held.start < during.end)
        };
        let (submission, options) = (&allocation.submission, &allocation.request().options);
        (self.ids.is_empty() || self.names_id(allocation.id))
            && (self.users.is_empty() || self.users.contains(&submission.user))
            && (self.states.is_empty() || self.states.contains(&allocation.state().into()))
            && (self.kinds.is_empty() || self.kinds.contains(&v1::Kind::of(allocation)))
            && (self.names.is_empty() || self.names.contains(submission.name.as_str()))
            && (self.accounts.is_empty() || options.account.as_ref().is_some_and(|it| self.accounts.contains(it)))
            && self.array.is_none_or(|array| array == options.task.map_or(allocation.id, |task| task.array))
            && (self.within.is_none() || self.within == options.within)
            && !matches!(allocation.phase, Phase::Ended { at, .. } if Some(at) < self.live_since)
            && self.during.is_none_or(overlaps)
            && (self.nodes.is_empty() || shares().any(|share| self.nodes.contains(&share.node)))
            && self.gpu.as_ref().is_none_or(|uuid| shares().flat_map(|share| &share.gpus).any(|gpu| gpu.uuid == *uuid))
    }

    /// A match has one of the terms of each list, unless its id is [`array`](Self::array). The lists that are likely
    /// to be narrowest come first.
    pub(super) fn conditions(&self) -> impl Iterator<Item = Vec<Term>> {
        let conditions = [
            Vec::from_iter(self.array.map(Term::array)),
            Vec::from_iter(self.within.map(Term::within)),
            Vec::from_iter(self.names.iter().map(|name| Term::name(name))),
            Vec::from_iter(self.accounts.iter().map(|account| Term::account(account.as_str()))),
            Vec::from_iter(self.users.iter().map(|user| Term::user(user.as_str()))),
            self.kinds.iter().map(|&kind| Term::kind(kind)).collect::<Option<_>>().unwrap_or_default(),
            Vec::from_iter(self.states.iter().copied().map(Term::state)),
        ];
        conditions.into_iter().filter(|terms| !terms.is_empty())
    }

    /// A match has one of these terms, if the filter names a node or a GPU.
    pub(super) fn device_condition(&self) -> Option<Vec<Term>> {
        let terms = match &self.gpu {
            Some(gpu) => vec![Term::gpu(gpu.as_str())],
            None => Vec::from_iter(self.nodes.iter().map(|node| Term::node(node.as_str()))),
        };
        (!terms.is_empty()).then(|| [terms, vec![Term::WIDE]].concat())
    }

    /// At most `max` terms, of which every match has one, counting the term of its id. `None` if there are no such.
    pub fn topics(&self, max: usize) -> Option<Vec<Term>> {
        let ids = Vec::from_iter(self.ids.iter().take(max + 1).copied().map(Term::id));
        let with_array = |terms: Vec<Term>| Vec::from_iter(terms.into_iter().chain(self.array.map(Term::id)));
        let mut choices = [ids].into_iter().chain(self.device_condition()).chain(self.conditions().map(with_array));
        choices.find(|terms| (1..=max).contains(&terms.len()))
    }
}
