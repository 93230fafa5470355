//! What an allocation waits for, or why it ended.

use std::collections::BTreeSet;

use berth_ledger::{
    AllocationId, AllocationRecord, Dependency, Devices, Hold, Ledger, Phase, Placement, Progress, Readiness, Span,
    Start, Target, Time, Window,
};

use crate::Site;
use crate::gpu_caps::GpuCaps;
use crate::placement::counted;
use crate::placer::Placer;
use crate::restraint::{count_restraint, gpu_cap_below, restraint};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Explanation {
    pub reason: String,
    pub blocked_by: Vec<AllocationId>,
    pub obstacle: Option<Obstacle>,
}

/// What keeps it from starting, where its record alone does not tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    Dependency,
    /// As many of an array's tasks are out as its throttle allows.
    Throttle,
    /// What it needs is out of service, or gone.
    Hardware,
}

impl Obstacle {
    fn because(self, reason: String) -> Explanation {
        Explanation { obstacle: Some(self), ..reason.into() }
    }
}

impl From<String> for Explanation {
    fn from(reason: String) -> Self {
        Self { reason, ..Self::default() }
    }
}

const MOST_NAMED: usize = 16;

pub fn explain(site: Site, allocation: &AllocationRecord) -> Explanation {
    match (&allocation.held, &allocation.phase, &allocation.progress) {
        (Some(held), ..) if held.by_operator => format!("held: {}; only an operator can let it go", held.reason).into(),
        (Some(held), ..) => {
            format!("held: {}; `berth release {}` lets it go", held.reason, label(site.ledger, allocation.id)).into()
        }
        (_, Phase::Booked(placement), _) => explain_booked(site, allocation, placement),
        (_, Phase::Queued, Some(progress)) => explain_array(site, allocation, progress),
        (_, Phase::Queued, None) => explain_queued(site, allocation),
        (_, Phase::Running(_), _) if let Some(lost) = crate::scheduler::lost_hardware(site.fleet, allocation) => {
            lost.into()
        }
        (_, Phase::Running(_), _) if let Some(silent) = explain_silent_nodes(site.ledger, allocation) => silent,
        (_, Phase::Running(_), _) if allocation.work_lost => {
            "the restored backup is older than it, so it is known from its nodes alone".to_owned().into()
        }
        (_, Phase::Running(_), _) if allocation.request().terms.preemptible && allocation.is_cut_short() => {
            "it gives way at its end, and is then queued again".to_owned().into()
        }
        (_, Phase::Running(_), _) => Explanation::default(),
        (_, Phase::Releasing(run, _), _) => {
            let nodes = run.unreleased().take(MOST_NAMED).map(|share| share.node.as_str());
            format!("waits for {} to confirm the release", Vec::from_iter(nodes).join(", ")).into()
        }
        (_, Phase::Ended { outcome, .. }, _) => outcome.reason.clone().into(),
    }
}

fn explain_silent_nodes(ledger: &Ledger, running: &AllocationRecord) -> Option<Explanation> {
    let shares = running.held_shares().filter(|_| running.submission.kind != berth_ledger::Kind::Maintenance);
    let nodes = shares.filter_map(|share| ledger.fleet().node(share.node.as_str()));
    let silent = nodes.filter(|node| node.condition.silent).take(MOST_NAMED);
    let silent = Vec::from_iter(silent.map(|node| node.spec.name.as_str()));
    let (first, id) = (silent.first()?, label(ledger, running.id));
    let (nodes, are) = if silent.len() == 1 { ("node", "is") } else { ("nodes", "are") };
    let owners = if running.submission.is_fixed() || running.work_lost { "cancel" } else { "requeue" };
    Some(Obstacle::Hardware.because(format!(
        "waits for its {nodes} {}, which {are} silent; `berth {owners} {id}` or `berth node dead {first}` gives it up",
        silent.join(", ")
    )))
}

fn explain_array(site: Site, array: &AllocationRecord, progress: &Progress) -> Explanation {
    let (ledger, waiting) = (site.ledger, progress.waiting.len());
    let (live, tasks) = (ledger.live_task_count(array.id), ledger.tasks_of(array.id));
    let blocked_by = tasks.take(MOST_NAMED).map(|(_, task)| task).collect();
    match array.request().terms.throttle() {
        _ if waiting == 0 => {
            Explanation { blocked_by, ..format!("waits for its last {} to end", counted(live, "task")).into() }
        }
        Some(most) if live >= most => {
            let reason = format!("{waiting} more to come: its throttle allows {most} at once");
            Explanation { blocked_by, ..Obstacle::Throttle.because(reason) }
        }
        _ => {
            let next = explain_queued(site, array);
            Explanation { reason: format!("{waiting} more to come: the next {}", next.reason), ..next }
        }
    }
}

fn explain_queued(site: Site, allocation: &AllocationRecord) -> Explanation {
    let (ledger, submission) = (site.ledger, &*allocation.submission);
    match ledger.readiness(allocation, ledger.next_task(allocation)) {
        Readiness::Met(_) => {}
        Readiness::Never(dependency) => return Obstacle::Dependency.because(never_met(dependency)),
        Readiness::Waits(waits) => {
            let named = waits.iter().take(MOST_NAMED).map(|&(dependency, id)| awaited(dependency, id));
            let joint = if submission.request.terms.dependencies.any { ", or " } else { ", and " };
            let blocked_by: BTreeSet<_> = waits.iter().take(MOST_NAMED).map(|&(_, id)| id).collect();
            let reason = format!("waits for {}", Vec::from_iter(named).join(joint));
            return Explanation {
                blocked_by: blocked_by.into_iter().collect(),
                ..Obstacle::Dependency.because(reason)
            };
        }
    }
    let in_line = |restraint| format!("waits its turn to be booked, or for room to start at once: {restraint}").into();
    if submission.request.terms.preemptible {
        return "waits for a gap: it is preemptible, so it is promised nothing".to_owned().into();
    }
    if let Some(restraint) = count_restraint(ledger, submission) {
        return in_line(restraint);
    }
    let Ok(placer) = Placer::new(site, allocation) else { return "waits for its reservation".to_owned().into() };
    let search = match placer.search() {
        Ok(search) => search,
        Err(never) => {
            return Obstacle::Hardware.because(format!("waits for hardware that the fleet no longer has: {never}"));
        }
    };
    let Some(free) = search.earliest(Time::MAX, &|_| true) else {
        return Obstacle::Hardware
            .because("waits for nodes or GPUs that are out of service, or not yet released".to_owned());
    };
    let Some(allowed) = placer.earliest(&search, Time::MAX, &|_| true) else {
        let over_cap = gpu_cap_below(ledger, submission, |_| free.gpu_count());
        let end = if submission.request.terms.within.is_some() { "its reservation's end" } else { "its deadline" };
        return over_cap
            .map_or(format!("waits for room before {end}"), |cap| format!("waits for a higher cap: {cap}"))
            .into();
    };
    match restraint(ledger, submission, &allowed, *placer.starts().start(), site.now) {
        Some(restraint) => in_line(restraint),
        None => "waits to hear from its nodes".to_owned().into(),
    }
}

fn spelt(Target { id, index }: Target) -> String {
    index.map_or(format!("allocation {id}"), |index| format!("task {id}_{index}"))
}

fn awaited(dependency: Dependency, id: AllocationId) -> String {
    match dependency {
        Dependency::After(target, _) => format!("{} to start", spelt(target)),
        Dependency::AfterOk(target) => format!("{} to succeed", spelt(target)),
        Dependency::AfterNotOk(target) => format!("{} to fail", spelt(target)),
        Dependency::AfterAny(target) => format!("{} to end", spelt(target)),
        Dependency::AfterCorr(_) => format!("its counterpart in allocation {id} to succeed"),
        Dependency::Singleton => format!("allocation {id}, which has its name, to end"),
    }
}

pub(crate) fn never_met(dependency: Dependency) -> String {
    let what = match (dependency, dependency.target()) {
        (Dependency::AfterNotOk(target), _) => format!("{} succeeded", spelt(target)),
        (Dependency::AfterCorr(target), _) => format!("its counterpart in allocation {} did not succeed", target.id),
        (_, target) => format!("{} did not succeed", target.map_or("another".to_owned(), spelt)),
    };
    format!("its dependency can never be met: {what}")
}

fn explain_booked(site: Site, allocation: &AllocationRecord, placement: &Placement) -> Explanation {
    let Ok(placer) = Placer::new(site, allocation) else { return "waits for its reservation".to_owned().into() };
    let (inner, start, request) = (placer.site(), placement.window.start, allocation.request());
    let just_before = Window { start: start - Span::from_millis(1), end: start };
    let blocked_by = rivals(inner, placement, just_before, allocation.id);
    let is_work = allocation.submission.kind != berth_ledger::Kind::Maintenance;
    let unfit = placement
        .shares
        .iter()
        .filter(|_| is_work)
        .find_map(|share| inner.fleet.check_fit(share, &request.resources).err());
    let is_capped = GpuCaps::of(site.ledger, allocation, site.now).first_allowed(just_before, placement.gpu_count())
        != Some(just_before.start);
    let cap = gpu_cap_below(site.ledger, &allocation.submission, |_| u64::MAX).filter(|_| is_capped);
    let is_first_allowed = start > site.now && start == *placer.starts().start();
    let named = name_allocations(&Vec::from_iter(blocked_by.iter().map(|&id| label(site.ledger, id))));
    let obstacle = unfit.is_some().then_some(Obstacle::Hardware);
    let reason = match (unfit, cap, request.terms.within) {
        (Some(unfit), ..) => format!("waits for its hardware: {unfit}"),
        _ if is_first_allowed && matches!(request.start, Start::At(time) | Start::NotBefore(time) if time == start) => {
            "waits for the start time that it asked for".to_owned()
        }
        (.., Some(reservation)) if is_first_allowed => format!("waits for reservation {reservation} to start"),
        _ if is_first_allowed => "waits out the delay that its dependency asks for".to_owned(),
        (_, Some(cap), _) if blocked_by.is_empty() => format!("waits for room under a cap: {cap}"),
        (_, Some(cap), _) => format!("waits for {named}; {cap}"),
        _ if !blocked_by.is_empty() => format!("waits for {named}"),
        _ if start > site.now => "waits for its window".to_owned(),
        _ => "waits to hear from its nodes".to_owned(),
    };
    Explanation { reason, blocked_by, obstacle }
}

/// The holds that have the placement's devices or claims during `window`, or the memory that it needs.
pub(crate) fn holds_in_the_way<'a>(site: Site<'a>, placement: &'a Placement, window: Window) -> Vec<&'a Hold> {
    let on_claims = site.calendar.rivals_of(site.fleet, &placement.claims, window, site.now);
    let mut holds: Vec<_> = on_claims.into_iter().map(|(_, hold)| hold).collect();
    for share in &placement.shares {
        let devices = site.fleet.node(share.node.as_str()).and_then(|node| Devices::of_share(share, &node.spec));
        let Some((devices, timeline)) = devices.zip(site.calendar.timeline(&share.node)) else { continue };
        let short_of_memory = timeline.free_during(window, site.now).memory_mib < devices.memory_mib;
        let during = || timeline.holds_during(window, site.now);
        let rivals = during().filter(|hold| hold.devices.share_a_device(&devices));
        holds.extend(rivals.chain(during().filter(|hold| short_of_memory && !hold.devices.share_a_device(&devices))));
    }
    holds
}

/// Who is in the way of the placement during `window`: on its devices or claims; failing that, on its nodes' memory.
pub(crate) fn rivals(site: Site, placement: &Placement, window: Window, own: AllocationId) -> Vec<AllocationId> {
    let without_memory = |share: &berth_ledger::Share| berth_ledger::Share { memory_mib: 0, ..share.clone() };
    let devices_only = Placement { shares: placement.shares.iter().map(without_memory).collect(), ..placement.clone() };
    let holders = |placement| {
        let others =
            holds_in_the_way(site, placement, window).into_iter().map(|hold| hold.holder).filter(|&id| id != own);
        BTreeSet::from_iter(others).into_iter().take(MOST_NAMED).collect::<Vec<_>>()
    };
    Some(holders(&devices_only)).filter(|holders| !holders.is_empty()).unwrap_or_else(|| holders(placement))
}

/// Its id as listings show it: `7_3` for a task of an array.
pub(crate) fn label(ledger: &Ledger, id: AllocationId) -> String {
    let task = ledger.allocation(id).and_then(|allocation| allocation.request().terms.task);
    task.map_or(id.to_string(), |task| format!("{}_{}", task.array, task.index))
}

pub(crate) fn name_allocations(ids: &[impl ToString]) -> String {
    let list: Vec<_> = ids.iter().map(ToString::to_string).collect();
    format!("allocation{} {}", if ids.len() == 1 { "" } else { "s" }, list.join(", "))
}
