//! One node's holds over time.

use smallvec::SmallVec;

use crate::{AllocationId, BitSet, ClassId, NodeSpec, START_TOLERANCE, Share, Span, Time, Window};

/// Part of one node. GPUs go by their slot in the node's description.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Devices {
    pub cores: BitSet,
    pub gpus: BitSet,
    pub memory_mib: u64,
}

impl Devices {
    pub fn all_of(node: &NodeSpec) -> Self {
        Self {
            cores: node.bookable_cores(),
            gpus: BitSet::first_n(node.gpus.len() as u32),
            memory_mib: node.bookable_memory_mib(),
        }
    }

    /// `None` if the node lacks one of the share's GPUs.
    pub fn of_share(share: &Share, node: &NodeSpec) -> Option<Self> {
        let gpus = share.gpus.iter().map(|gpu| node.gpu_slot(&gpu.uuid)).collect::<Option<_>>()?;
        Some(Self { cores: share.cores.clone(), gpus, memory_mib: share.memory_mib })
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.cores.first_common(&other.cores).or(self.gpus.first_common(&other.gpus)).is_some()
    }
}

/// Tells which preemptible jobs are not to give way.
pub type IsSpared<'a> = &'a dyn Fn(AllocationId) -> bool;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceHold {
    pub holder: AllocationId,
    pub window: Window,
    /// In use: it lasts until the node confirms the release, even past its window.
    pub started: bool,
    /// It only keeps others out of a group that its holder has whole. Nothing of the holder's need run there.
    pub fence: bool,
    /// Its holder has things inside the node, perhaps all of them, and did not ask for the node itself.
    pub passes_through: bool,
    /// A running preemptible job gives its devices up this long after it is told to.
    pub preemption_delay: Option<Span>,
    pub devices: Devices,
}

impl DeviceHold {
    pub fn without_devices(holder: AllocationId, window: Window, started: bool) -> Self {
        let devices = Devices::default();
        Self { holder, window, started, fence: false, passes_through: false, preemption_delay: None, devices }
    }

    /// True if it holds the node itself. A flat request does so by holding all of its cores.
    pub fn holds_whole_node(&self, node: &NodeSpec) -> bool {
        !self.passes_through && node.bookable_cores().is_subset(&self.devices.cores)
    }

    /// In use so long past its window that nobody can say when it will end.
    pub fn is_overdue(&self, now: Time) -> bool {
        self.started && self.window.end + START_TOLERANCE <= now
    }

    /// The time in which no other booking may have its devices.
    pub fn blocked_window(&self, now: Time) -> Window {
        let end = match self.preemption_delay {
            _ if self.is_overdue(now) => Time::MAX,
            Some(notice) => self.window.end.min(now + notice),
            None => self.window.end,
        };
        Window { start: self.blocked_from(), end }
    }

    /// As [`blocks`](Self::blocks), but a preemptible job that is spared keeps all of its window.
    fn blocked_window_sparing(&self, now: Time, spares: IsSpared) -> Window {
        let blocks = self.blocked_window(now);
        let is_spared = self.preemption_delay.is_some() && spares(self.holder);
        if is_spared { Window { end: blocks.end.max(self.window.end), ..blocks } } else { blocks }
    }

    pub(super) fn blocked_from(&self) -> Time {
        if self.started { Time::MIN } else { self.window.start }
    }
}

#[derive(Clone, Debug)]
pub struct Timeline {
    pub(super) class: ClassId,
    pub(super) all: Devices,
    /// In order of `blocked_from`, so started holds come first.
    holds: Vec<DeviceHold>,
}

impl Timeline {
    pub(super) fn new(node: &NodeSpec, class: ClassId) -> Self {
        Self { class, all: Devices::all_of(node), holds: Vec::new() }
    }

    pub(super) fn add(&mut self, hold: DeviceHold) {
        let order = |hold: &DeviceHold| (hold.blocked_from(), hold.holder);
        let at = self.holds.partition_point(|other| order(other) < order(&hold));
        self.holds.insert(at, hold);
    }

    pub(super) fn remove(&mut self, holder: AllocationId, fence: bool) {
        self.holds.retain(|hold| (hold.holder, hold.fence) != (holder, fence));
    }

    pub fn holds(&self) -> &[DeviceHold] {
        &self.holds
    }

    pub fn started(&self) -> impl Iterator<Item = &DeviceHold> {
        self.holds.iter().take_while(|hold| hold.started)
    }

    pub fn holds_during(&self, window: Window, now: Time) -> impl Iterator<Item = &DeviceHold> {
        self.holds_during_sparing(window, now, &|_| false)
    }

    pub(crate) fn holds_during_sparing<'a>(
        &'a self,
        window: Window,
        now: Time,
        spares: IsSpared<'a>,
    ) -> impl Iterator<Item = &'a DeviceHold> {
        let begun = self.holds.iter().take_while(move |hold| hold.blocked_from() < window.end);
        begun.filter(move |hold| hold.blocked_window_sparing(now, spares).overlaps(window))
    }

    /// The devices that are free for all of `window`, and the memory that is free at its fullest instant.
    pub fn free_during(&self, window: Window, now: Time) -> Devices {
        self.free_during_sparing(window, now, &|_| false)
    }

    pub fn free_during_sparing(&self, window: Window, now: Time, spares: IsSpared) -> Devices {
        let mut free = self.all.clone();
        let memory = self.holds_during_sparing(window, now, spares).map(|hold| {
            free.cores.subtract(&hold.devices.cores);
            free.gpus.subtract(&hold.devices.gpus);
            (hold.blocked_window_sparing(now, spares), hold.devices.memory_mib)
        });
        let held_mib = peak(memory);
        Devices { memory_mib: free.memory_mib.saturating_sub(held_mib), ..free }
    }

    /// The most memory held at any instant of `window`.
    pub fn peak_memory_mib(&self, window: Window, now: Time) -> u64 {
        peak(self.holds_during(window, now).map(|hold| (hold.blocked_window(now), hold.devices.memory_mib)))
    }

    /// The next start after `window`'s at which sliding it later frees something, or meets another hold.
    pub fn next_change(&self, window: Window, now: Time) -> Option<Time> {
        let frees =
            self.holds_during(window, now).map(|hold| hold.blocked_window(now).end).filter(|&end| end < Time::MAX);
        let next = self.holds.partition_point(|hold| hold.blocked_from() < window.end);
        let meets = self
            .holds
            .get(next)
            .map(|hold| Time::from_millis((hold.blocked_from() - window.length()).millis().saturating_add(1)));
        frees.chain(meets).min()
    }
}

/// The greatest sum of amounts that are held at one instant, which is always when one of them begins.
pub(super) fn peak(amounts: impl Iterator<Item = (Window, u64)>) -> u64 {
    let mut amounts: SmallVec<[_; 8]> = amounts.collect();
    amounts.sort_unstable();
    let mut present: SmallVec<[(Time, u64); 8]> = SmallVec::new();
    let totals = amounts.into_iter().map(|(window, amount)| {
        present.retain(|(end, _)| *end > window.start);
        present.push((window.end, amount));
        present.iter().fold(0, |sum: u64, &(_, amount)| sum.saturating_add(amount))
    });
    totals.max().unwrap_or(0)
}
