//! MIG instances, which are offered in their parent's place.

use std::fs;
use std::path::Path;

use berth_ledger::Gpu;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};

use super::query::{Handle, QueryError};
use crate::devices::discovery::device::Device;
use crate::devices::discovery::nvml_thread::optional;
use crate::os::device_numbers::{DeviceNumber, capability_major};
use crate::os::files;

/// `None` if MIG is off.
pub fn handles<'a>(whole: &Handle<'a>) -> Result<Option<Vec<Handle<'a>>>, NvmlError> {
    if optional(whole.mig_mode())?.is_none_or(|mode| mode.current != 1) {
        return Ok(None);
    }
    // NVML's count is the number of slots, some of which may be empty.
    let slots = (0..whole.mig_device_count()?).map(|slot| whole.mig_device_by_index(slot));
    slots.filter(|found| !matches!(found, Err(NvmlError::NotFound))).collect::<Result<_, _>>().map(Some)
}

/// `None` if MIG is off. They are numbered from their parent's index on.
pub fn instances(handle: &Handle, whole: &Device, root: &Path) -> Result<Option<Vec<Device>>, QueryError> {
    let describe = |(index, instance): (u32, Handle)| -> Result<Device, QueryError> {
        let name = instance.name()?;
        let profile =
            name.rsplit(' ').next().unwrap_or_default().replace(|c: char| !c.is_alphanumeric() && c != '.', "_");
        let gpu = Gpu {
            index,
            uuid: instance.uuid()?.parse()?,
            kind: format!("{}_{profile}", whole.gpu.kind).parse()?,
            parent: Some(whole.gpu.uuid.clone()),
            memory_mib: optional(instance.memory_info())?.map(|memory| memory.total >> 20),
            ..whole.gpu.clone()
        };
        let ids = ids(&instance)?;
        let access = whole.gpu.minor.and_then(|minor| capabilities(root, minor, ids));
        let numbers = access.map_or(Vec::new(), |access| [&whole.numbers[..1], &access].concat());
        Ok(Device { gpu, numbers, ..whole.clone() })
    };
    handles(handle)?.map(|all| (whole.gpu.index..).zip(all).map(describe).collect()).transpose()
}

/// The ids of its GPU instance and its compute instance.
fn ids(instance: &Handle) -> Result<[u32; 2], NvmlError> {
    let (library, mut ids) = (instance.nvml().lib(), [0; 2]);
    for (call, id) in
        [&library.nvmlDeviceGetGpuInstanceId, &library.nvmlDeviceGetComputeInstanceId].iter().zip(&mut ids)
    {
        // SAFETY: the handle is valid, and `id` is a place for the answer.
        nvml_try(unsafe { nvml_sym(call.as_ref())?(instance.handle(), id) })?;
    }
    Ok(ids)
}

/// The two files in `/dev/nvidia-caps` that give access to an instance.
fn capabilities(root: &Path, gpu: u32, [instance, compute]: [u32; 2]) -> Option<[DeviceNumber; 2]> {
    let minors = fs::read_to_string(root.join("proc/driver/nvidia-caps/mig-minors")).ok()?;
    let number =
        |path: String| Some((capability_major(root)?, files::number_after_key(&minors, &path)?.try_into().ok()?));
    Some([
        number(format!("gpu{gpu}/gi{instance}/access"))?,
        number(format!("gpu{gpu}/gi{instance}/ci{compute}/access"))?,
    ])
}
