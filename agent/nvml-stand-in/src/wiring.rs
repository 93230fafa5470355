//! NVLink, PCIe distance, nearest CPUs and MIG.

use std::mem::MaybeUninit;
use std::slice;

use crate::NvLink;
use crate::answer::*;
use crate::code::*;

fn with_link(handle: Handle, link: u32, answer: impl FnOnce(&NvLink) -> Outcome) -> u32 {
    with_gpu(handle, |gpu| {
        answer(gpu.nvlinks.get(link as usize).ok_or(if gpu.nvlinks.is_empty() {
            NOT_SUPPORTED
        } else {
            INVALID_ARGUMENT
        })?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetNvLinkState(handle: Handle, link: u32, active: &mut MaybeUninit<u32>) -> u32 {
    with_link(handle, link, |_| put(active, 1))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetNvLinkRemotePciInfo_v2(handle: Handle, link: u32, pci: &mut Pci) -> u32 {
    with_link(handle, link, |link| put_text(&mut pci.bus_id, link.bus_id.as_ref().ok_or(NOT_SUPPORTED)?))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetNvLinkRemoteDeviceType(handle: Handle, link: u32, kind: &mut MaybeUninit<u32>) -> u32 {
    with_link(handle, link, |link| put(kind, link.kind))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetTopologyCommonAncestor(one: Handle, other: Handle, level: &mut MaybeUninit<u32>) -> u32 {
    with_gpu(one, |gpu| put(level, gpu.pcie_levels.get(other - 1).copied().unwrap_or(50)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetCpuAffinity(handle: Handle, words: u32, mask: *mut u64) -> u32 {
    // SAFETY: the caller's mask has this size.
    let mask = unsafe { slice::from_raw_parts_mut(mask, words as usize) };
    with_gpu(handle, |gpu| {
        for cpu in gpu.cpus.iter().filter(|&cpu| cpu / 64 < words) {
            mask[*cpu as usize / 64] |= 1 << (cpu % 64);
        }
        if gpu.cpus.is_empty() { Err(NOT_SUPPORTED) } else { Ok(()) }
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMigMode(handle: Handle, now: &mut MaybeUninit<u32>, next: &mut MaybeUninit<u32>) -> u32 {
    with_gpu(handle, |gpu| put(now, gpu.mig.is_some().into()).and(put(next, gpu.mig.is_some().into())))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMigDeviceHandleByIndex(parent: Handle, place: u32, handle: &mut MaybeUninit<Handle>) -> u32 {
    let found = instance_handle(parent, place as usize);
    with_gpu(found, |_| put(handle, found))
}

query!(nvmlDeviceGetMaxMigDeviceCount, u32, |gpu| gpu.mig.as_ref().map_or(0, |places| places.len().max(7) as u32));
query!(nvmlDeviceGetGpuInstanceId, u32, |gpu| gpu.instance_ids[0]);
query!(nvmlDeviceGetComputeInstanceId, u32, |gpu| gpu.instance_ids[1]);
