//! One allocation's hold on devices, or on a pool or group, for a window.

use imbl::OrdMap;

use crate::base::{AllocationId, BitSet, START_TOLERANCE, Span, Time, VertexPath, Window};
use crate::model::fleet::NodeSpec;
use crate::model::placement::Share;

/// Some of one node's devices. A GPU is given by its position in the node's description.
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

/// Tells which preemptible jobs must not be preempted.
pub type IsSpared<'a> = &'a dyn Fn(AllocationId) -> bool;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceHold {
    pub holder: AllocationId,
    pub window: Window,
    /// The devices are in use. The hold then lasts until the node confirms their release, even past its window.
    pub started: bool,
    /// The hold only keeps others off a node in a group that the holder has whole. The holder need not run anything
    /// there.
    pub fence: bool,
    /// The holder asked for things inside the node, perhaps all of them, but not for the node itself.
    pub passes_through: bool,
    /// For a running preemptible job: how long it takes to give up its devices once it is told to.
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

    /// Whether it has been in use so long past its window that nobody can say when it will end.
    pub fn is_overdue(&self, now: Time) -> bool {
        self.started && self.window.end + START_TOLERANCE <= now
    }

    /// The time in which no other booking may have its devices.
    pub fn blocked_window(&self, now: Time) -> Window {
        let end = match self.preemption_delay {
            _ if self.is_overdue(now) => Time::MAX,
            Some(delay) => self.window.end.min(now + delay),
            None => self.window.end,
        };
        Window { start: self.blocked_from(), end }
    }

    /// Like [`blocked_window`](Self::blocked_window), but a preemptible job that is spared keeps all of its window.
    pub(super) fn blocked_window_sparing(&self, now: Time, is_spared: IsSpared) -> Window {
        let blocked = self.blocked_window(now);
        let keeps_window = self.preemption_delay.is_some() && is_spared(self.holder);
        if keeps_window { Window { end: blocked.end.max(self.window.end), ..blocked } } else { blocked }
    }

    pub(super) fn blocked_from(&self) -> Time {
        if self.started { Time::MIN } else { self.window.start }
    }
}

/// One allocation's claim on a pool or a group.
#[derive(Clone, Debug)]
pub struct ClaimHold {
    /// The holder and the window. It has no devices.
    pub hold: DeviceHold,
    pub amount: u64,
    pub exclusive: bool,
}

pub(super) type ClaimsByPath = OrdMap<VertexPath, Vec<ClaimHold>>;

/// The hold that a claim on a group puts on each node of that group.
pub(super) fn fence(claim: &DeviceHold, node: &NodeSpec) -> DeviceHold {
    DeviceHold { fence: true, devices: Devices { memory_mib: 0, ..Devices::all_of(node) }, ..claim.clone() }
}
