//! Agents' sessions: keeps each node's entry in the ledger true to what its agent says, or to its silence.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_ledger::{Change, Gpu, GpuUuid, Ledger, Node, NodeCondition, NodeName, NodeSpec, Span, Strays};

use crate::SchedulerError;
use crate::scheduler::sessions::silence::Session;
use crate::scheduler::{AttemptReport, EndingCause, Scheduler};

/// Who an agent is, and what its node has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inventory {
    pub machine: String,
    pub incarnation: u64,
    /// Its data folder in this boot, and those that it came from. Empty if the agent does not say.
    pub instance: String,
    pub earlier_instances: Vec<String>,
    pub spec: NodeSpec,
    pub fault: Option<String>,
    pub address: String,
    pub driver_fault: Option<String>,
    pub gpu_faults: BTreeMap<GpuUuid, String>,
    pub unenforced: Vec<String>,
    /// The agent was told to stop, and this is its last word.
    pub stopping: bool,
}

impl Inventory {
    /// Of a made-up node with no fault.
    pub fn of(spec: NodeSpec) -> Self {
        let (machine, (fault, address, driver_fault, gpu_faults, unenforced)) =
            (spec.name.to_string(), Default::default());
        let (instance, earlier_instances) = Default::default();
        Self {
            machine,
            incarnation: 1,
            instance,
            earlier_instances,
            spec,
            fault,
            address,
            driver_fault,
            gpu_faults,
            unenforced,
            stopping: false,
        }
    }
}

impl Scheduler {
    /// An agent opens a session, replacing any earlier one of its own.
    pub fn connect(&mut self, inventory: Inventory, attempts: Vec<AttemptReport>) -> Result<(), SchedulerError> {
        let name = inventory.spec.name.clone();
        self.admit_agent(&inventory, &attempts)?;
        let earlier = self.contacts.session(&name).map(|session| &session.inventory);
        let earlier = earlier.filter(|it| (&it.machine, &it.instance) == (&inventory.machine, &inventory.instance));
        if earlier.is_some_and(|earlier| earlier.incarnation > inventory.incarnation) {
            return Err(SchedulerError::Superseded(name));
        }
        // What was queued while the node was out of reach may fit now, however short its absence was.
        self.capacity_freed |= !self.contacts.is_connected(&name);
        let last_heard = self.ledger.fleet().node(name.as_str()).and_then(|node| node.condition.last_heard);
        let lost =
            attempts.iter().filter(|report| report.ending(0).is_some_and(|it| it.cause == EndingCause::NodeFault));
        let lost_in_silence = lost.filter_map(|report| Some((report.allocation, last_heard?))).collect();
        let session = Session {
            inventory,
            attempts: BTreeMap::new(),
            open: true,
            challengers: Default::default(),
            results_epoch: None,
            lost_in_silence,
        };
        self.contacts.open(name.clone(), session);
        self.heartbeat(&name, None, Some(attempts))
    }

    /// `inventory` and `attempts` are given only when they have changed.
    pub fn heartbeat(
        &mut self,
        name: &NodeName,
        inventory: Option<Inventory>,
        attempts: Option<Vec<AttemptReport>>,
    ) -> Result<(), SchedulerError> {
        let was_connected = self.contacts.is_connected(name);
        let session = self.contacts.session_mut(name).ok_or_else(|| SchedulerError::UnknownNode(name.clone()))?;
        let has_news = inventory.is_some() || attempts.is_some() || !was_connected;
        if let Some(inventory) = inventory {
            session.inventory = inventory;
        }
        let reported_gpus = session.inventory.spec.gpus.len();
        if let Some(attempts) = attempts {
            session.attempts.clear();
            attempts.into_iter().for_each(|report| session.attempts.entry(report.allocation).or_default().push(report));
            let started = self.ledger.holders(name).take_while(|holder| holder.run().is_some());
            self.reported.extend(started.map(|holder| holder.id));
        }
        self.contacts.heard(name);
        self.capacity_freed |= !was_connected;
        let known = self.ledger.fleet().node(name.as_str());
        // A GPU that is listed only because it was held may have been let go since.
        if has_news || known.is_none_or(|node| node.condition.silent || node.spec.gpus.len() > reported_gpus) {
            self.describe_node(name)?;
            self.recovery.note_news(&self.ledger, name);
        }
        Ok(())
    }

    pub fn disconnect(&mut self, name: &NodeName) {
        if let Some(session) = self.contacts.session_mut(name) {
            session.open = false;
        }
    }

    pub(crate) fn describe_node(&mut self, name: &NodeName) -> Result<(), SchedulerError> {
        let Some(session) = self.contacts.session(name) else { return Ok(()) };
        let known = self.ledger.fleet().node(name.as_str());
        let node = describe(&self.ledger, known.map(Arc::as_ref), session);
        if known.is_some_and(|known| **known == node) {
            return Ok(());
        }
        // The GPUs that must stay listed come on top of those that were admitted.
        node.spec.validate().map_err(|cause| berth_ledger::ApplyError::InvalidNode { node: name.clone(), cause })?;
        let was = known.map(|known| known.condition.clone());
        self.notices.extend(condition_notices(name, was.as_ref(), &node.condition));
        Ok(self.decide(|transaction, _| transaction.apply(Change::PutNode(Arc::new(node))))?)
    }

    pub(crate) fn mark_silent_nodes(&mut self) {
        for name in self.contacts.overdue() {
            let last_heard = Some(self.now() - self.contacts.fell_silent(&name));
            self.notices.push(format!("node {name} is silent"));
            self.decide_or_report(|transaction, _| {
                edit_condition(transaction, &name, |condition| {
                    (condition.silent, condition.last_heard) = (true, last_heard)
                })
            });
        }
    }
}

pub(crate) fn edit_condition(
    transaction: &mut berth_ledger::Transaction,
    name: &NodeName,
    edit: impl FnOnce(&mut NodeCondition),
) -> Result<(), berth_ledger::ApplyError> {
    let known = transaction.ledger().fleet().node(name.as_str());
    let mut node = Node::clone(known.ok_or_else(|| berth_ledger::FitError::UnknownNode(name.clone()))?);
    edit(&mut node.condition);
    if known.is_some_and(|known| **known == node) {
        return Ok(());
    }
    transaction.apply(Change::PutNode(Arc::new(node)))
}

fn condition_notices(name: &NodeName, was: Option<&NodeCondition>, is: &NodeCondition) -> Vec<String> {
    let mut news = Vec::new();
    if was.is_none_or(|was| was.silent) {
        news.push(format!("node {name} is up"));
    }
    let was = was.cloned().unwrap_or_default();
    let own = is.fault.as_ref().filter(|_| was.fault.is_none());
    news.extend(own.map(|fault| format!("node {name} takes no work: {fault:?}")));
    let driver = is.driver_fault.as_ref().filter(|_| was.driver_fault.is_none());
    news.extend(driver.map(|fault| format!("node {name} cannot list its GPUs: {fault:?}")));
    let faults = is.gpu_faults.iter().filter(|(gpu, _)| !was.gpu_faults.contains_key(*gpu));
    news.extend(faults.map(|(gpu, fault)| format!("GPU {gpu} on {name} is out of service: {fault:?}")));
    news
}

/// The node as its agent reports it, plus what operators have ordered and the GPUs that must stay listed.
fn describe(ledger: &Ledger, known: Option<&Node>, session: &Session) -> Node {
    let Inventory { machine, instance, mut spec, fault, address, driver_fault, mut gpu_faults, unenforced, .. } =
        session.inventory.clone();
    // The policy is at fault and not the agent, which must stay to see it mended.
    let partitions = crate::scheduler::partitions_under(ledger.policy(), &spec.name, spec.partitions.clone());
    let fault = partitions.map(|all| spec.partitions = all).err().or(fault);
    gpu_faults.retain(|gpu, _| spec.gpu_slot(gpu).is_some());
    let was = known.map_or_else(|| ledger.fleet().graph().initial_condition(&spec), |known| known.condition.clone());
    let is_held = |uuid: &GpuUuid| {
        let placements = ledger.holders(&session.inventory.spec.name).filter_map(|holder| holder.placement());
        placements.flat_map(|placement| &placement.shares).flat_map(|share| &share.gpus).any(|gpu| gpu.uuid == *uuid)
    };
    for gpu in known.into_iter().flat_map(|known| &known.spec.gpus) {
        // A broken driver says nothing about which GPUs there are.
        if spec.gpu_slot(&gpu.uuid).is_none() && (driver_fault.is_some() || is_held(&gpu.uuid)) {
            withhold_overlapping(&spec, gpu, &mut gpu_faults);
            spec.gpus.push(Gpu { near_cores: Default::default(), ..gpu.clone() });
            let reason = driver_fault.clone().unwrap_or_else(|| "its node no longer reports it".to_owned());
            gpu_faults.insert(gpu.uuid.clone(), reason);
        }
    }
    let gpu_drains = inherited_drains(known.map_or(&[], |known| &known.spec.gpus), &spec.gpus, &was.gpu_drains);
    let strays = strays(ledger, &spec.name, session);
    let condition = NodeCondition {
        clash: was.clash.clone().filter(|_| was.machine == machine),
        machine,
        instance,
        silent: false,
        dead: false,
        last_heard: None,
        silent_for: Span::ZERO,
        expected_back: session.inventory.stopping,
        lost: false,
        // It may have joined after the backup was taken.
        unreconciled: known.map_or(ledger.header().may_be_restored(), |known| known.condition.unreconciled),
        fault,
        address,
        driver_fault,
        gpu_faults,
        gpu_drains,
        unenforced,
        strays,
        ..was
    };
    Node { spec, condition }
}

/// A GPU and its MIG instances or partitions are the same metal, so one waits while the other is still held.
fn withhold_overlapping(spec: &NodeSpec, gone: &Gpu, faults: &mut BTreeMap<GpuUuid, String>) {
    let overlaps = |gpu: &&Gpu| gpu.parent.as_ref() == Some(&gone.uuid) || gone.parent.as_ref() == Some(&gpu.uuid);
    for gpu in spec.gpus.iter().filter(overlaps) {
        faults.entry(gpu.uuid.clone()).or_insert_with(|| format!("it overlaps {}, which is still held", gone.uuid));
    }
}

/// A drain outlasts a GPU's absence. If the GPU is split or joined again, the drain passes to what the metal has become.
fn inherited_drains(earlier: &[Gpu], now: &[Gpu], drains: &BTreeMap<GpuUuid, String>) -> BTreeMap<GpuUuid, String> {
    let metal = |gpu: &Gpu| gpu.parent.clone().unwrap_or_else(|| gpu.uuid.clone());
    let find = |gpus: &[Gpu], uuid: &GpuUuid| gpus.iter().find(|gpu| gpu.uuid == *uuid).map(metal);
    let mut heirs = NodeCondition::default();
    for (uuid, reason) in drains {
        let own_metal = find(earlier, uuid).unwrap_or_else(|| uuid.clone());
        let is_heir = |gpu: &&Gpu| metal(gpu) == own_metal && find(earlier, &gpu.uuid).is_none();
        now.iter().filter(is_heir).for_each(|gpu| heirs.add_drain(Some(gpu.uuid.clone()), reason));
        if find(now, uuid).is_some() || now.iter().all(|gpu| metal(gpu) != own_metal) {
            heirs.add_drain(Some(uuid.clone()), reason);
        }
    }
    heirs.gpu_drains
}

/// What the node runs that the ledger does not count as running there.
fn strays(ledger: &Ledger, name: &NodeName, session: &Session) -> Strays {
    let counted = |report: &AttemptReport| {
        let allocation = ledger.allocation(report.allocation).filter(|allocation| report.is_about(allocation))?;
        allocation.run()?.unreleased_shares().find(|share| share.node == *name)
    };
    let mut strays = Strays::default();
    for report in session.attempts.values().flatten().filter(|report| !report.released) {
        let Some(share) = &report.share else { continue };
        if let Some(counted) = counted(report) {
            // A reservation's last attempt has the GPU that it swapped, until the node has stopped that attempt.
            let swapped = share.gpus.iter().filter(|gpu| counted.gpus.iter().all(|held| held.uuid != gpu.uuid));
            strays.gpus.extend(swapped.map(|gpu| gpu.uuid.clone()));
            continue;
        }
        share.cores.iter().for_each(|core| strays.cores.insert(core));
        strays.gpus.extend(share.gpus.iter().map(|gpu| gpu.uuid.clone()));
        strays.memory_mib = strays.memory_mib.saturating_add(share.memory_mib);
    }
    strays
}
