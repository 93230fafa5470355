//! The timeline of the GPUs that one user or account keeps from others. Caps and shares read it.

use std::sync::Arc;

use imbl::OrdMap;

use crate::base::{AllocationId, GpuAmount, Span, Time, UsageTimeline, Window};
use crate::model::allocation::AllocationRecord;

/// What one allocation adds to its payers' timelines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct GpuUse {
    pub holder: AllocationId,
    pub window: Window,
    pub gpus: GpuAmount,
    /// For a started preemptible job: how long after it is preempted its GPUs are free.
    pub preemption_delay: Option<Span>,
}

impl GpuUse {
    /// `None` if its payers are charged for no GPUs.
    pub fn of(allocation: &AllocationRecord) -> Option<Self> {
        let placement = allocation.charged_placement().filter(|_| allocation.is_live())?;
        let (holder, window, gpus) = (allocation.id, placement.window, placement.kept_gpus());
        (gpus > GpuAmount::ZERO).then(|| Self { holder, window, gpus, preemption_delay: allocation.preemption_delay() })
    }
}

/// Every booked or started allocation of a payer counts for its whole window.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeptGpus {
    /// Without the started preemptible jobs.
    firm: UsageTimeline,
    /// `None` while there are no such jobs, so most payers have only one timeline to update.
    preemptible: Option<Arc<Preemptible>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Preemptible {
    with_firm: UsageTimeline,
    jobs: OrdMap<AllocationId, GpuUse>,
    by_delay: OrdMap<Span, SameDelay>,
}

/// The GPUs of the preemptible jobs that take equally long to give way.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct SameDelay {
    total: GpuAmount,
    by_end: OrdMap<Time, GpuAmount>,
}

impl KeptGpus {
    pub(crate) fn add(&mut self, used: GpuUse) {
        let GpuUse { holder, window, gpus, preemption_delay } = used;
        if let Some(delay) = preemption_delay {
            let first = || Arc::new(Preemptible { with_firm: self.firm.clone(), ..Preemptible::default() });
            let preemptible = Arc::make_mut(self.preemptible.get_or_insert_with(first));
            preemptible.jobs.insert(holder, used);
            preemptible.by_delay.entry(delay).or_default().edit(window.end, |sum| sum + gpus);
        } else {
            self.firm.add(window, gpus.thousandths());
        }
        if let Some(preemptible) = &mut self.preemptible {
            Arc::make_mut(preemptible).with_firm.add(window, gpus.thousandths());
        }
    }

    pub(crate) fn remove(&mut self, GpuUse { holder, window, gpus, preemption_delay }: GpuUse) {
        if preemption_delay.is_none() {
            self.firm.remove(window, gpus.thousandths());
        }
        let Some(preemptible) = self.preemptible.as_mut().map(Arc::make_mut) else { return };
        preemptible.with_firm.remove(window, gpus.thousandths());
        if let Some(delay) = preemption_delay {
            preemptible.jobs.remove(&holder);
            let same_delay = preemptible.by_delay.entry(delay).or_default();
            same_delay.edit(window.end, |sum| sum - gpus);
            if same_delay.by_end.is_empty() {
                preemptible.by_delay.remove(&delay);
            }
        }
        if preemptible.jobs.is_empty() {
            self.preemptible = None;
        }
    }

    /// As it would be without an allocation, which must be counted in it as it is given.
    pub fn without(&self, allocation: &AllocationRecord) -> Self {
        let mut rest = self.clone();
        GpuUse::of(allocation).into_iter().for_each(|used| rest.remove(used));
        rest
    }

    /// What is kept if nobody is preempted.
    pub fn as_booked(&self) -> GpuTimeline {
        GpuTimeline(self.preemptible.as_ref().map_or(&self.firm, |preemptible| &preemptible.with_firm).clone())
    }

    /// What is kept from `now` on, if every preemptible job is told to give way now.
    pub fn after_preemption(&self, now: Time) -> GpuTimeline {
        let mut timeline = self.firm.clone();
        for (&delay, SameDelay { total, by_end }) in self.preemptible.iter().flat_map(|it| &it.by_delay) {
            let (gone, mut rest) = (now + delay, *total);
            let mut keep_until =
                |end, gpus: GpuAmount| timeline.add(Window { start: Time::MIN, end }, gpus.thousandths());
            for (&end, &gpus) in by_end.range(..gone) {
                keep_until(end, gpus);
                rest = rest - gpus;
            }
            keep_until(gone, rest);
        }
        GpuTimeline(timeline)
    }

    pub(crate) fn preemptible_jobs(&self) -> impl Iterator<Item = &GpuUse> {
        self.preemptible.iter().flat_map(|preemptible| preemptible.jobs.values())
    }
}

impl SameDelay {
    fn edit(&mut self, end: Time, edit: impl Fn(GpuAmount) -> GpuAmount) {
        self.total = edit(self.total);
        match edit(self.by_end.get(&end).copied().unwrap_or_default()) {
            GpuAmount::ZERO => self.by_end.remove(&end),
            gpus => self.by_end.insert(end, gpus),
        };
    }
}

/// An amount of GPUs over time. A question takes time in proportion to the logarithm of the number of allocations.
#[derive(Clone, Debug)]
pub struct GpuTimeline(pub(crate) UsageTimeline);

impl GpuTimeline {
    pub fn at(&self, time: Time) -> GpuAmount {
        GpuAmount::from_thousandths(self.0.at(time))
    }

    /// If it is above `max` at some instant of `window`: when the amount next changes after the last such instant.
    pub fn end_of_excess(&self, window: Window, max: GpuAmount) -> Option<Time> {
        self.0.end_of_excess(window, max.thousandths())
    }
}
