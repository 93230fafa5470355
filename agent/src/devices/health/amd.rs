//! Readings of AMD's GPUs, from sysfs.

use std::fs;
use std::path::{Path, PathBuf};

use super::reading::{GpuReading, HealthFault, Severity};
use crate::devices::discovery::{Device, amd, pci};
use crate::os::files::{self, read_number};

/// `node` is the GPU's folder in KFD's topology.
pub fn read(root: &Path, device: &Device, node: &Path) -> GpuReading {
    let properties = match files::if_present(fs::read_to_string(node.join("properties"))) {
        Ok(properties) => properties.unwrap_or_default(),
        Err(error) => return GpuReading::failed(Severity::Unknown, format!("cannot read {}: {error}", node.display())),
    };
    if files::number_after_key(&properties, "drm_render_minor") != device.gpu.minor.map(u64::from) {
        return GpuReading::failed(Severity::Lost, "its driver no longer lists it");
    }
    let (Some(id), Ok(processes)) =
        (read_number::<u64>(&node.join("gpu_id")), files::entries(&root.join(amd::FOLDER).join("proc")))
    else {
        return GpuReading::failed(Severity::Unknown, "KFD cannot list its processes");
    };
    // A process has this file for each GPU that it can see, and memory only on those that it uses.
    let occupant = |process: &PathBuf| {
        let bytes = read_number::<u64>(&process.join(format!("vram_{id}"))).filter(|&bytes| bytes > 0)?;
        Some((files::number_in_name(process, "")?, Some(bytes >> 20)))
    };
    let card = pci::folder(root, device.pci.as_deref().unwrap_or_default());
    let errors =
        fs::read_to_string(card.join("ras/umc_err_count")).ok().and_then(|text| files::number_after_key(&text, "ue:"));
    let reason = "it has had uncorrectable memory errors since its last reset".into();
    let fault = errors.filter(|&count| count > 0).map(|_| HealthFault { reason, severity: Severity::Damaged });
    let reading =
        GpuReading { fault, processes: processes.iter().filter_map(occupant).collect(), ..GpuReading::default() };
    // The gauges measure the whole card, so a partition has none.
    if device.gpu.parent.is_some() {
        return reading;
    }
    let microwatts = |sensor: &PathBuf| {
        read_number::<u64>(&sensor.join("power1_average")).or(read_number(&sensor.join("power1_input")))
    };
    let sensors = files::entries(&card.join("hwmon")).unwrap_or_default();
    GpuReading {
        used_mib: read_number::<u64>(&card.join("mem_info_vram_used")).map(|bytes| bytes >> 20),
        busy_percent: read_number::<u32>(&card.join("gpu_busy_percent")).map(|percent| percent.min(100)),
        power_w: sensors.iter().find_map(microwatts).map(|microwatts| (microwatts / 1_000_000) as u32),
        ..reading
    }
}
