//! `berth discover` shows this machine's hardware.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use berth_agent::{Device, Discovery, GpuFault, MemoryKind, Vendor};
use berth_cli_common::failure::{Context, Failure, Result};
use berth_cli_common::files;
use berth_cli_common::global_flags::GlobalFlags;
use berth_cli_common::text::{joined, non_empty, or_empty, ranges};
use berth_ledger::NodeSpec;
use berth_proto::v1;
use clap::Args;
use serde_json::{Value, json};

use crate::daemons::agent::NVML_VARIABLE;
use crate::output::fleet::{cpus, sockets};
use crate::output::{self, Report, labelled_lines, memory, table};

#[derive(Args)]
#[command(after_help = "It exits with 1 if the GPU driver is broken.\n\nExample:\n  berth discover --json")]
pub struct DiscoverArgs {
    /// Read sys/ and proc/ under this folder, such as a copy of another machine's
    #[arg(long, value_name = "DIR")]
    sysroot: Option<PathBuf>,
    /// NVIDIA's management library [default: $BERTH_NVML_LIBRARY, or the system's]
    #[arg(long, value_name = "FILE")]
    nvml_library: Option<PathBuf>,
}

pub fn discover(global: &GlobalFlags, args: DiscoverArgs) -> Result<ExitCode> {
    let library = args.nvml_library.or_else(|| files::path_variable(NVML_VARIABLE));
    let found =
        berth_agent::discover(args.sysroot.as_deref(), library.as_deref()).context("cannot discover the hardware")?;
    output::print(global, &found)?;
    match found.driver_fault {
        Some(fault) => Err(Failure::failed(fault).at("cannot tell what GPUs this machine has")),
        None => Ok(ExitCode::SUCCESS),
    }
}

impl Report for Discovery {
    fn json(&self) -> Value {
        let hardware = v1::Hardware::from(&self.spec);
        let core = |core: &v1::Core| json!({"socket": core.socket, "numa": core.numa, "cpus": core.cpus});
        let gpu = |(gpu, device): (&v1::Gpu, &Device)| {
            json!({
                "index": gpu.index,
                "uuid": gpu.uuid,
                "type": gpu.r#type,
                "minor": gpu.minor,
                "memory_mib": gpu.memory_mib,
                "near_cores": gpu.near_cores,
                "vendor": if device.vendor == Vendor::Nvidia { "nvidia" } else { "amd" },
                "parent": non_empty(&gpu.parent),
                "pci": device.pci,
                "numa": device.numa,
                "shares_host_memory": device.memory == MemoryKind::Host,
            })
        };
        let fault = |fault: &GpuFault| {
            let uuid = fault.uuid.as_ref().map(ToString::to_string);
            json!({"index": fault.index, "uuid": uuid, "reason": fault.reason})
        };
        json!({
            "name": hardware.name,
            "sockets": sockets(&hardware),
            "cores": Value::from_iter(hardware.cores.iter().map(core)),
            "numa_nodes": self.numa_nodes,
            "memory_mib": hardware.memory_mib,
            "gpus": Value::from_iter(hardware.gpus.iter().zip(&self.devices).map(gpu)),
            "links": link_matrix(&self.spec),
            "driver_version": self.driver_version,
            "driver_fault": self.driver_fault,
            "gpu_faults": Value::from_iter(self.gpu_faults.iter().map(fault)),
        })
    }

    fn text(&self) -> String {
        let hardware = v1::Hardware::from(&self.spec);
        let totals = [
            ("Name", hardware.name.clone()),
            ("Sockets", sockets(&hardware).to_string()),
            ("Cores", hardware.cores.len().to_string()),
            ("CPUs", cpus(&hardware).to_string()),
            ("Memory", memory(hardware.memory_mib)),
            ("GPUs", if self.driver_fault.is_some() { "unknown".into() } else { hardware.gpus.len().to_string() }),
            ("Driver", or_empty(self.driver_version.as_ref())),
            ("Driver fault", or_empty(self.driver_fault.as_ref())),
        ];
        let faults = self.gpu_faults.iter().map(|fault| ("Fault", format!("GPU {}: {}", fault.index, fault.reason)));
        let text = labelled_lines(totals.into_iter().chain(faults)) + "\n" + &core_table(&hardware.cores);
        if hardware.gpus.is_empty() { text } else { text + "\n" + &gpu_table(&self.spec, &self.devices) }
    }
}

fn core_table(cores: &[v1::Core]) -> String {
    let mut groups = BTreeMap::<_, (Vec<u32>, Vec<u32>)>::new();
    for (index, core) in (0..).zip(cores) {
        let (indices, cpus) = groups.entry((core.socket, core.numa)).or_default();
        indices.push(index);
        cpus.extend(&core.cpus);
    }
    let rows = groups.into_iter().map(|((socket, numa), (indices, mut cpus))| {
        cpus.sort_unstable();
        [socket.to_string(), or_empty(numa), ranges(&indices), ranges(&cpus)]
    });
    table(["SOCKET", "NUMA", "CORES", "CPUS"], rows)
}

/// The link between each pair of GPUs, by their positions in the list, named as `nvidia-smi topo -m` names them.
fn link_matrix(spec: &NodeSpec) -> Vec<Vec<String>> {
    let slots = 0..spec.gpus.len() as u32;
    let link = |one, other| if one == other { "X".into() } else { spec.links.between(one, other).to_string() };
    slots.clone().map(|one| slots.clone().map(|other| link(one, other)).collect()).collect()
}

fn gpu_table(spec: &NodeSpec, devices: &[Device]) -> String {
    let row = |(Device { gpu, numa, memory: kind, .. }, links): (&Device, Vec<String>)| {
        let size = if *kind == MemoryKind::Host { "the host's".into() } else { or_empty(gpu.memory_mib.map(memory)) };
        let mut peers = BTreeMap::<_, Vec<_>>::new();
        for (link, peer) in links.iter().zip(&spec.gpus).filter(|(link, _)| !["X", "SYS"].contains(&link.as_str())) {
            peers.entry(link).or_default().push(peer.index);
        }
        [
            gpu.index.to_string(),
            gpu.uuid.to_string(),
            gpu.kind.to_string(),
            or_empty(gpu.minor),
            size,
            or_empty(*numa),
            ranges(&Vec::from_iter(gpu.near_cores.iter())),
            joined(peers.iter().map(|(link, peers)| format!("{link} to {}", ranges(peers))), "; "),
        ]
    };
    let header = ["GPU", "UUID", "TYPE", "MINOR", "MEMORY", "NUMA", "NEAR CORES", "LINKS"];
    table(header, devices.iter().zip(link_matrix(spec)).map(row))
}
