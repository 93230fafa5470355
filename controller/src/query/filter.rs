//! Which allocations a listing or a watch is about.

use std::collections::BTreeSet;

use berth_ledger::{Allocation, AllocationId, Fleet, GpuUuid, Label, NodeName, Phase, Time, UserName, Window};
use berth_proto::convert::{InvalidMessage, name, optional_name, time};
use berth_proto::refusal::Reason;
use berth_proto::v1;
use tonic::Status;

pub struct Filter {
    pub ids: BTreeSet<AllocationId>,
    user: Option<UserName>,
    states: BTreeSet<v1::State>,
    node: Option<NodeName>,
    gpu: Option<GpuUuid>,
    during: Option<Window>,
    name: String,
    account: Option<Label>,
    pub array: Option<AllocationId>,
    within: Option<AllocationId>,
    live_since: Time,
}

impl Filter {
    /// `fleet` turns `node:index` into the UUID that it stands for now.
    pub fn new(wire: v1::Filter, fleet: &Fleet) -> Result<Self, Status> {
        let gpu = match wire.gpu.split_once(':') {
            None => optional_name("gpu", &wire.gpu)?,
            Some((node, index)) => {
                let index: u32 = index
                    .parse()
                    .map_err(|_| InvalidMessage::field("gpu", "write a UUID, or node:index such as gpu01:0"))?;
                let node: NodeName = name("gpu", node)?;
                let gpu =
                    fleet.node(node.as_str()).and_then(|node| node.spec.gpus.iter().find(|gpu| gpu.index == index));
                let unknown =
                    || Reason::NotFound.status(format!("there is no GPU {node}:{index}; `berth gpus` lists them"));
                Some(gpu.ok_or_else(unknown)?.uuid.clone())
            }
        };
        let state = |&number: &i32| v1::State::try_from(number).map_err(|cause| InvalidMessage::field("states", cause));
        let (from, to) =
            (wire.from.map(|at| time("from", at)).transpose()?, wire.to.map(|at| time("to", at)).transpose()?);
        Ok(Self {
            ids: wire.ids.iter().copied().map(AllocationId).collect(),
            user: optional_name("user", &wire.user)?,
            states: wire.states.iter().map(state).collect::<Result<_, _>>()?,
            node: optional_name("node", &wire.node)?,
            gpu,
            during: from.or(to).map(|_| Window { start: from.unwrap_or(Time::MIN), end: to.unwrap_or(Time::MAX) }),
            name: wire.name,
            account: optional_name("account", &wire.account)?,
            array: Some(AllocationId(wire.array)).filter(|id| id.0 > 0),
            live_since: wire.live_since.map_or(Ok(Time::MIN), |at| time("live_since", at))?,
            within: Some(AllocationId(wire.within)).filter(|id| id.0 > 0),
        })
    }

    pub fn asks_for_ended(&self) -> bool {
        self.states.iter().any(|state| state.end_state().is_some())
    }

    pub fn matches(&self, allocation: &Allocation) -> bool {
        let shares = || allocation.placement().into_iter().flat_map(|placement| &placement.shares);
        let overlaps = |during: Window| {
            allocation.visible_window().is_some_and(|held| held.end > during.start && held.start < during.end)
        };
        let options = &allocation.request().options;
        (self.ids.is_empty() || self.ids.contains(&allocation.id))
            && self.user.as_ref().is_none_or(|user| *user == allocation.submission.user)
            && (self.states.is_empty() || self.states.contains(&allocation.state().into()))
            && self.node.as_ref().is_none_or(|node| shares().any(|share| share.node == *node))
            && self.gpu.as_ref().is_none_or(|uuid| shares().flat_map(|share| &share.gpus).any(|gpu| gpu.uuid == *uuid))
            && (self.account.is_none() || self.account == options.account)
            && self.array.is_none_or(|array| array == options.task.map_or(allocation.id, |task| task.array))
            && (self.within.is_none() || self.within == options.within)
            && !matches!(allocation.phase, Phase::Ended { at, .. } if at < self.live_since)
            && self.during.is_none_or(overlaps)
            && (self.name.is_empty() || self.name == allocation.submission.name.as_str())
    }
}
