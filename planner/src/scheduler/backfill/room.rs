//! A quick test of whether the fleet has room for some needs. If it says no, a search would find nothing.

use berth_ledger::work::{self, Work};
use berth_ledger::{
    AllocationUnit, ClassId, Devices, Fleet, GpuAmount, GpuType, Need, Node, NodeName, NodeSpec, Payer, Scope, Span,
    Submission, Time, Window,
};

use crate::placement::PlanContext;
use crate::scheduler::sessions::NodeSessions;
use crate::scheduler::sieve::{Class, Needs, Spread};
use crate::share::Access;

/// What there is for the requests of one class.
pub(super) struct Room<'a> {
    cluster: PlanContext<'a>,
    sessions: &'a NodeSessions,
    class: &'a Class,
    scope: Scope<'a>,
    /// The latest start that is of use.
    latest: Time,
    access: Option<Access<'a>>,
    capped_payers: Vec<Payer>,
}

/// What one node can give.
#[derive(Clone, Copy, Default)]
struct Offer {
    gpus: u32,
    cpus: u32,
}

impl<'a> Room<'a> {
    /// `None` if the class is for a reservation that takes no jobs.
    pub fn new(cluster: PlanContext<'a>, sessions: &'a NodeSessions, class: &'a Class, latest: Time) -> Option<Self> {
        let (scope, capped_payers) = (cluster.ledger.scope(class.within).ok()?, class.capped_payers.clone());
        Some(Self { cluster, sessions, class, scope, latest, access: None, capped_payers })
    }

    /// Narrows it to what the owner of one request of the class may have.
    pub fn for_owner_of(self, submission: &'a Submission) -> Self {
        let access = Some(Access::of(self.cluster.ledger, submission));
        Self { access, capped_payers: submission.payers().collect(), ..self }
    }

    pub fn may_fit(&self, needs: &Needs) -> bool {
        work::count(Work::Node, 1);
        let (class, now) = (self.class, self.cluster.now);
        let margin = if class.is_job && class.within.is_none() && needs.length > Span::ZERO {
            self.cluster.policy.handover
        } else {
            Span::ZERO
        };
        let latest = self.latest.min(needs.last_start);
        if needs.first_start > latest {
            return false;
        }
        // A booking's own devices are among those taken, so only the time before it counts.
        let window = Window::starting(now, (needs.length + margin).min(needs.booked_start.since(now)));
        (latest > now || self.is_within_caps(needs, window))
            && (needs.nodes == 0 || self.has_nodes(needs, window, latest))
    }

    fn is_within_caps(&self, needs: &Needs, window: Window) -> bool {
        let (ledger, own) = (self.cluster.ledger, GpuAmount::whole(needs.gpus.into()));
        let has_room = |payer: &Payer| {
            let Some(cap) = ledger.policy().sharing.entitlement(payer).caps.gpus else { return true };
            let (kept, max) =
                (ledger.quota_usage(payer).gpus.after_preemption(window.start), GpuAmount::most_under_cap(cap));
            own <= max && kept.end_of_excess(window, max - own).is_none()
        };
        needs.gpus == 0
            || self.class.within.is_some()
            || window.end <= window.start
            || self.capped_payers.iter().all(has_room)
    }

    fn has_nodes(&self, needs: &Needs, window: Window, latest: Time) -> bool {
        let (fleet, calendar) = (self.scope.fleet(), self.scope.calendar());
        let admitted = || fleet.classes().filter(|class| self.class.nodes.admits(&class.sample));
        let needs = &self.with_spread(needs.clone(), admitted().map(|class| &class.sample));
        let suits = |node: &NodeSpec| {
            self.access.as_ref().is_none_or(|access| access.allows(node))
                && self.offer(needs, node, &Devices::all_of(node), |_| true).is_some()
        };
        let classes: Vec<(ClassId, Need)> = admitted()
            .filter(|class| suits(&class.sample))
            .map(|class| (class.id, self.need(needs, &class.sample)))
            .collect();
        let offer_of = |name: &NodeName| {
            let node =
                fleet.node(name.as_str()).filter(|node| node.condition.takes_work() && self.sessions.reaches(node))?;
            let timeline = calendar.timeline(name)?;
            // For a later start, the opening is all that is known of the time.
            let free = if latest > window.start {
                Devices::all_of(&node.spec)
            } else {
                timeline.free_during(window, window.start)
            };
            self.offer(needs, &node.spec, &free, |slot| is_in_service(fleet, node, slot))
        };
        if self.class.named_node.as_ref().is_some_and(|name| offer_of(name).is_none()) {
            return false;
        }
        let openings = calendar.openings(&classes, window.start, window.length());
        let (mut nodes, mut sum) = (0, Offer::default());
        openings
            .take_while(|opening| opening.from <= latest.max(window.start))
            .filter(|opening| !needs.excluded.contains(&opening.node))
            .filter_map(|opening| offer_of(&opening.node))
            .any(|offer| {
                nodes += 1;
                sum = Offer { gpus: sum.gpus.saturating_add(offer.gpus), cpus: sum.cpus.saturating_add(offer.cpus) };
                nodes >= needs.nodes && sum.gpus >= needs.gpus && sum.cpus >= needs.cpus
            })
    }

    /// Each node must give what the others could not.
    fn with_spread<'n>(&self, needs: Needs, nodes: impl Iterator<Item = &'n NodeSpec>) -> Needs {
        let Some(Spread { gpus, mut max_nodes, is_compact }) = self.class.spread else { return needs };
        let (mut fewest, mut most) = (u32::MAX, 0);
        for node in nodes {
            let of_kind = |kind: &GpuType| node.gpus.iter().filter(|gpu| gpu.kind == *kind).count() as u32;
            let kinds = node
                .gpus
                .iter()
                .map(|gpu| &gpu.kind)
                .filter(|kind| self.class.gpu_kind.as_ref().is_none_or(|asked| asked == *kind));
            fewest = kinds.map(of_kind).fold(fewest, u32::min);
            most = most.max(node.gpus.len() as u32);
        }
        if is_compact && self.cluster.policy.gpu_share {
            max_nodes = max_nodes.min(gpus.div_ceil(fewest));
        }
        let gpus_per_node = needs.gpus_per_node.max(gpus.saturating_sub(most.saturating_mul(max_nodes - 1)));
        Needs { gpus_per_node, ..needs }
    }

    fn takes_whole_nodes(&self) -> bool {
        !self.class.is_nested && (self.class.is_exclusive || self.cluster.policy.unit == AllocationUnit::Node)
    }

    fn need(&self, needs: &Needs, node: &NodeSpec) -> Need {
        match needs.gpus_per_node {
            _ if self.takes_whole_nodes() => Need::WholeNode,
            0 => {
                let threads = node.topology.cores.iter().map(|core| core.cpus.len() as u32).max();
                Need::Cores(needs.cpus_per_node.div_ceil(threads.unwrap_or(1).max(1)))
            }
            gpus => Need::Gpus(gpus),
        }
    }

    /// `None` if it is less than each node must give.
    fn offer(
        &self,
        needs: &Needs,
        node: &NodeSpec,
        free: &Devices,
        is_in_service: impl Fn(u32) -> bool,
    ) -> Option<Offer> {
        let has_kind =
            |slot: u32| self.class.gpu_kind.as_ref().is_none_or(|kind| node.gpus[slot as usize].kind == *kind);
        let gpus = free.gpus.iter().filter(|&slot| has_kind(slot) && is_in_service(slot)).count() as u32;
        let cpus = node.topology.cpu_count(&free.cores);
        let takes_share = self.class.takes_gpu_share && self.cluster.policy.gpu_share && !self.takes_whole_nodes();
        let gpu_share = (node.bookable_cores().len() * needs.gpus_per_node).checked_div(node.gpus.len() as u32);
        let is_enough = gpus >= needs.gpus_per_node
            && cpus >= needs.cpus_per_node
            && free.memory_mib >= needs.memory_mib_per_node
            && free.cores.len() >= gpu_share.filter(|_| takes_share).unwrap_or(0);
        is_enough.then_some(Offer { gpus, cpus })
    }
}

fn is_in_service(fleet: &Fleet, node: &Node, slot: u32) -> bool {
    fleet.gpu_fault(node, &node.spec.gpus[slot as usize].uuid).is_none()
}
