//! One allocation's hold on devices, or on a pool or group, for a window.

use std::collections::BTreeMap;

use crate::base::{AllocationId, BitSet, START_TOLERANCE, Span, Time, VertexPath, Window};
use crate::model::fleet::NodeSpec;
use crate::model::placement::Share;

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
    pub(super) fn blocked_window_sparing(&self, now: Time, spares: IsSpared) -> Window {
        let blocks = self.blocked_window(now);
        let is_spared = self.preemption_delay.is_some() && spares(self.holder);
        if is_spared { Window { end: blocks.end.max(self.window.end), ..blocks } } else { blocks }
    }

    pub(super) fn blocked_from(&self) -> Time {
        if self.started { Time::MIN } else { self.window.start }
    }
}

#[derive(Clone, Debug)]
pub struct ClaimHold {
    /// It names no devices.
    pub hold: DeviceHold,
    pub amount: u64,
    pub exclusive: bool,
}

pub(super) type ClaimsByPath = BTreeMap<VertexPath, Vec<ClaimHold>>;

pub(super) fn fence(claim: &DeviceHold, node: &NodeSpec) -> DeviceHold {
    DeviceHold { fence: true, devices: Devices { memory_mib: 0, ..Devices::all_of(node) }, ..claim.clone() }
}
