//! A stand-in for `libnvidia-ml.so.1`, so that tests reach GPUs through the real NVML wrapper.
//!
//! A test [installs](StandIn::install) a copy in a folder of its own. On every call that copy reads what to answer
//! from `nvml.json` beside it, so the test can change the machine while an agent runs.

mod answer;
mod events;
mod exports;
mod wiring;

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use serde::{Deserialize, Serialize};

const DESCRIPTION: &str = "nvml.json";

/// NVML's return codes.
pub mod code {
    pub const SUCCESS: u32 = 0;
    pub const INVALID_ARGUMENT: u32 = 2;
    pub const NOT_SUPPORTED: u32 = 3;
    pub const NO_PERMISSION: u32 = 4;
    pub const NOT_FOUND: u32 = 6;
    pub const INSUFFICIENT_SIZE: u32 = 7;
    pub const DRIVER_NOT_LOADED: u32 = 9;
    pub const TIMEOUT: u32 = 10;
    pub const GPU_IS_LOST: u32 = 15;
    pub const VERSION_MISMATCH: u32 = 18;
    pub const UNKNOWN: u32 = 999;
}

/// What the library says of the machine.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Driver {
    pub version: String,
    /// Every call fails with this code.
    pub failure: Option<u32>,
    /// Every call blocks for as long as this is set.
    pub hung: bool,
    pub gpus: Vec<Gpu>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Gpu {
    pub uuid: String,
    pub name: String,
    /// `None` is "not supported", here and in `memory_mib`.
    pub minor: Option<u32>,
    pub memory_mib: Option<u64>,
    /// As NVML writes it: `00000000:3B:00.0`.
    pub bus_id: String,
    /// Process ids, here and in the next two.
    pub compute: Vec<u32>,
    pub graphics: Vec<u32>,
    pub mps: Vec<u32>,
    /// Getting its handle fails with this code.
    pub failure: Option<u32>,
    /// It can be named, but reading its memory or processes fails with this code.
    pub query_failure: Option<u32>,

    pub used_mib: u64,
    pub busy_percent: u32,
    pub power_w: u32,
    /// The NUMA node that its own memory is.
    pub memory_node: Option<u32>,
    /// Its nearest CPUs. Empty is "not supported".
    pub cpus: Vec<u32>,
    pub nvlinks: Vec<NvLink>,
    /// NVML's PCIe level to each GPU, by index. Where it has no entry, that is 50, the furthest.
    pub pcie_levels: Vec<u32>,
    /// `Some` while MIG is on. An empty place is an instance that does not exist.
    pub mig: Option<Vec<Option<Gpu>>>,
    /// For a MIG instance: its GPU instance and compute instance.
    pub instance_ids: [u32; 2],

    /// All that have happened. An event set sees those added after it was registered.
    pub events: Vec<Event>,
    /// Field ids and values. A field that is not here is not supported.
    pub fields: Vec<(u32, u32)>,
    pub uncorrected_errors: u64,
    pub pages_to_retire: bool,
}

/// One active link.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct NvLink {
    /// `None` is "not supported", as in some virtual machines.
    pub bus_id: Option<String>,
    /// 0 is a GPU, 1 a POWER CPU, 2 a switch and 255 unknown.
    pub kind: u32,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub enum Event {
    Xid(u64),
    DoubleBitError,
}

impl Gpu {
    /// Turns MIG on, with an instance of each profile, such as `1g.10gb`.
    pub fn split(&mut self, profiles: &[&str]) {
        let instance = |(number, profile): (u32, &&str)| Gpu {
            uuid: format!("MIG-{number:08x}{}", &self.uuid[12..]),
            name: format!("{} MIG {profile}", self.name),
            memory_mib: Some(9_984),
            instance_ids: [number, 0],
            ..Gpu::default()
        };
        self.mig = Some([None].into_iter().chain((1..).zip(profiles).map(instance).map(Some)).collect());
    }
}

impl Driver {
    /// Idle H100s. As on real nodes, minor numbers are not in index order: 2, 3, 0, 1, 6, 7, 4, 5.
    pub fn with_gpus(count: u32) -> Self {
        let gpu = |index: u32| Gpu {
            uuid: format!("GPU-5ca1ab1e-0000-4000-8000-{index:012x}"),
            name: "NVIDIA H100 80GB HBM3".into(),
            minor: Some(index ^ 2),
            memory_mib: Some(81_559),
            used_mib: 4,
            power_w: 70,
            bus_id: format!("00000000:{:02X}:00.0", 0x3b + index),
            ..Gpu::default()
        };
        Self { version: "570.124.06".into(), gpus: (0..count).map(gpu).collect(), ..Self::default() }
    }
}

/// An installed copy of the library.
pub struct StandIn {
    library: PathBuf,
}

impl StandIn {
    /// Call it from a test, beside whose executable Cargo has built the library.
    pub fn install(folder: &Path, driver: &Driver) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        let installed = Self { library: folder.join("libnvidia-ml.so.1") };
        installed.set(driver)?;
        let partial = installed.library.with_extension("partial");
        fs::copy(env::current_exe()?.with_file_name("libberth_nvml_stand_in.so"), &partial)?;
        fs::rename(partial, &installed.library)?;
        Ok(installed)
    }

    pub fn library(&self) -> &Path {
        &self.library
    }

    /// Changes the machine in one step.
    pub fn set(&self, driver: &Driver) -> io::Result<()> {
        let description = self.library.with_file_name(DESCRIPTION);
        let partial = description.with_extension("partial");
        fs::write(&partial, serde_json::to_vec_pretty(driver)?)?;
        fs::rename(partial, description)
    }
}
