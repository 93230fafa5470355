//! `berth discover`

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use berth_agent::{Discovery, GpuFault};
use berth_proto::v1;
use clap::Args;
use serde_json::{Value, json};

use crate::args::Global;
use crate::daemons::agent::NVML_VARIABLE;
use crate::failure::{Context, Failure, Result};
use crate::render::fleet::{cpus, sockets};
use crate::render::{Report, facts, memory, optional, ranges, table};
use crate::{files, terminal};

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

pub fn discover(global: &Global, args: DiscoverArgs) -> Result<ExitCode> {
    let library = args.nvml_library.or_else(|| files::path_variable(NVML_VARIABLE));
    let found =
        berth_agent::discover(args.sysroot.as_deref(), library.as_deref()).context("cannot discover the hardware")?;
    terminal::print(global, &found)?;
    match found.driver_fault {
        Some(fault) => Err(Failure::failed(fault).at("cannot tell what GPUs this machine has")),
        None => Ok(ExitCode::SUCCESS),
    }
}

impl Report for Discovery {
    fn json(&self) -> Value {
        let hardware = v1::Hardware::from(&self.spec);
        let core = |core: &v1::Core| json!({"socket": core.socket, "numa": core.numa, "cpus": core.cpus});
        let gpu = |gpu: &v1::Gpu| {
            json!({
                "index": gpu.index,
                "uuid": gpu.uuid,
                "type": gpu.r#type,
                "minor": gpu.minor,
                "memory_mib": gpu.memory_mib,
                "near_cores": gpu.near_cores,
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
            "memory_mib": hardware.memory_mib,
            "gpus": Value::from_iter(hardware.gpus.iter().map(gpu)),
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
            ("Driver", optional(self.driver_version.as_ref())),
            ("Driver fault", optional(self.driver_fault.as_ref())),
        ];
        let faults = self.gpu_faults.iter().map(|fault| ("Fault", format!("GPU {}: {}", fault.index, fault.reason)));
        let text = facts(totals.into_iter().chain(faults)) + "\n" + &core_table(&hardware.cores);
        if hardware.gpus.is_empty() { text } else { text + "\n" + &gpu_table(&hardware.gpus) }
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
        [socket.to_string(), optional(numa), ranges(&indices), ranges(&cpus)]
    });
    table(["SOCKET", "NUMA", "CORES", "CPUS"], rows)
}

fn gpu_table(gpus: &[v1::Gpu]) -> String {
    let row = |gpu: &v1::Gpu| {
        let (size, near) = (optional(gpu.memory_mib.map(memory)), ranges(&gpu.near_cores));
        [gpu.index.to_string(), gpu.uuid.clone(), gpu.r#type.clone(), optional(gpu.minor), size, near]
    };
    table(["GPU", "UUID", "TYPE", "MINOR", "MEMORY", "NEAR CORES"], gpus.iter().map(row))
}
