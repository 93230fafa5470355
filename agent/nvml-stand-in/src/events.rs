//! Events, fields and error counts.

use std::mem::MaybeUninit;
use std::slice;

use crate::Event;
use crate::answer::*;
use crate::code::*;

const DOUBLE_BIT: u64 = 2;
const XID: u64 = 8;

#[derive(Default)]
struct EventSet {
    gpu: Handle,
    seen: usize,
}

#[repr(C)]
struct EventData {
    gpu: Handle,
    kind: u64,
    xid: u64,
    instances: [u32; 2],
}

#[repr(C)]
struct Field {
    id: u32,
    scope: u32,
    times: [i64; 2],
    kind: u32,
    code: u32,
    value: u64,
}

#[unsafe(no_mangle)]
extern "C" fn nvmlEventSetCreate(set: &mut MaybeUninit<Box<EventSet>>) -> u32 {
    with_driver(|_| put(set, Box::default()))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlEventSetFree(_set: Box<EventSet>) -> u32 {
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceRegisterEvents(handle: Handle, _kinds: u64, set: &mut EventSet) -> u32 {
    with_gpu(handle, |gpu| {
        *set = EventSet { gpu: handle, seen: gpu.events.len() };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlEventSetWait_v2(set: &mut EventSet, data: &mut MaybeUninit<EventData>, _timeout_ms: u32) -> u32 {
    with_gpu(set.gpu, |gpu| {
        set.seen = set.seen.min(gpu.events.len());
        let (kind, xid) = match gpu.events.get(set.seen).ok_or(TIMEOUT)? {
            Event::Xid(xid) => (XID, *xid),
            Event::DoubleBitError => (DOUBLE_BIT, 0),
        };
        set.seen += 1;
        put(data, EventData { gpu: set.gpu, kind, xid, instances: [u32::MAX; 2] })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetFieldValues(handle: Handle, count: i32, fields: *mut Field) -> u32 {
    // SAFETY: the caller's list has this size.
    let fields = unsafe { slice::from_raw_parts_mut(fields, count as usize) };
    with_gpu(handle, |gpu| {
        for field in fields {
            let known = gpu.fields.iter().find(|(id, _)| *id == field.id);
            (field.kind, field.code, field.value) =
                known.map_or((1, NOT_SUPPORTED, 0), |&(_, value)| (1, SUCCESS, value.into()));
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetTotalEccErrors(handle: Handle, _: u32, _: u32, count: &mut MaybeUninit<u64>) -> u32 {
    with_gpu(handle, |gpu| put(count, gpu.uncorrected_errors))
}

query!(nvmlDeviceGetSupportedEventTypes, u64, |_gpu| DOUBLE_BIT | XID);
query!(nvmlDeviceGetRetiredPagesPendingStatus, u32, |gpu| gpu.pages_to_retire.into());
