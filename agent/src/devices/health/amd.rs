//! Readings of AMD's GPUs, from sysfs.

use std::fs;
use std::path::{Path, PathBuf};

use super::reading::{GpuReading, HealthFault, Severity};
use crate::devices::discovery::{Device, amd, pci};
use crate::os::files::{self, number};

pub fn read(root: &Path, device: &Device, node: &Path) -> GpuReading {
    let properties = match files::if_present(fs::read_to_string(node.join("properties"))) {
        Ok(properties) => properties.unwrap_or_default(),
        Err(error) => return GpuReading::failed(Severity::Unknown, format!("cannot read {}: {error}", node.display())),
    };
    if files::keyed(&properties, "drm_render_minor") != device.gpu.minor.map(u64::from) {
        return GpuReading::failed(Severity::Lost, "its driver no longer lists it");
    }
    let (Some(id), Ok(all)) =
        (number::<u64>(&node.join("gpu_id")), files::entries(&root.join(amd::FOLDER).join("proc")))
    else {
        return GpuReading::failed(Severity::Unknown, "KFD cannot list its processes");
    };
    // A process has this file for each GPU that it can see, and memory only on those that it uses.
    let occupant = |process: &PathBuf| {
        let bytes = number::<u64>(&process.join(format!("vram_{id}"))).filter(|&bytes| bytes > 0)?;
        Some((files::numbered(process, "")?, Some(bytes >> 20)))
    };
    let card = pci::folder(root, device.pci.as_deref().unwrap_or_default());
    let errors = fs::read_to_string(card.join("ras/umc_err_count")).ok().and_then(|text| files::keyed(&text, "ue:"));
    let reason = "it has had uncorrectable memory errors since its last reset".into();
    let ailment = errors.filter(|&count| count > 0).map(|_| HealthFault { reason, severity: Severity::Damaged });
    let reading =
        GpuReading { fault: ailment, processes: all.iter().filter_map(occupant).collect(), ..GpuReading::default() };
    // The gauges are the whole card's.
    if device.gpu.parent.is_some() {
        return reading;
    }
    let microwatts =
        |sensor: &PathBuf| number::<u64>(&sensor.join("power1_average")).or(number(&sensor.join("power1_input")));
    let sensors = files::entries(&card.join("hwmon")).unwrap_or_default();
    GpuReading {
        used_mib: number::<u64>(&card.join("mem_info_vram_used")).map(|bytes| bytes >> 20),
        busy_percent: number::<u32>(&card.join("gpu_busy_percent")).map(|percent| percent.min(100)),
        power_w: sensors.iter().find_map(microwatts).map(|microwatts| (microwatts / 1_000_000) as u32),
        ..reading
    }
}
