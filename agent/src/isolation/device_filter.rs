//! Denying a cgroup every GPU but its own.

use std::collections::BTreeSet;
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::libc;

use crate::Error;
use crate::os::device_numbers::{DRM_MAJOR, DeviceNumber, NVIDIA_MAJOR, NVIDIA_SHARED_MINORS, capability_major};

/// All character devices of one major number are denied, except some.
pub struct DeviceRule {
    major: u32,
    allowed: BTreeSet<u32>,
    /// For cgroup v1, which cannot make an exception to a denial of all.
    denied: BTreeSet<u32>,
}

/// A GPU that discovery missed, or that comes later, is denied too. `known` are the numbers of all of the node's GPUs.
pub fn device_rules(own: &[DeviceNumber], known: &[DeviceNumber], root: &Path) -> Vec<DeviceRule> {
    let guard = |major: u32| {
        let minors = |all: &[DeviceNumber]| Vec::from_iter(all.iter().filter(|it| it.0 == major).map(|it| it.1));
        let shared = NVIDIA_SHARED_MINORS.into_iter().filter(|_| major == NVIDIA_MAJOR);
        let allowed: BTreeSet<_> = minors(own).into_iter().chain(shared).collect();
        DeviceRule {
            major,
            denied: (0..256).chain(minors(known)).filter(|it| !allowed.contains(it)).collect(),
            allowed,
        }
    };
    [NVIDIA_MAJOR, DRM_MAJOR].into_iter().chain(capability_major(root)).map(guard).collect()
}

pub fn deny_by_number(cgroup: &Path, guards: &[DeviceRule]) -> Result<(), Error> {
    let path = cgroup.join("devices.deny");
    let deny = || {
        let mut file = OpenOptions::new().write(true).open(&path)?;
        let mut numbers = guards.iter().flat_map(|guard| guard.denied.iter().map(|minor| (guard.major, minor)));
        // The kernel takes one rule from each write.
        numbers.try_for_each(|(major, minor)| file.write_all(format!("c {major}:{minor} rwm").as_bytes()))
    };
    deny().map_err(Error::at("write", &path))
}

/// The filter is attached, not linked, so it outlives this process.
pub fn attach_filter(cgroup: &Path, guards: &[DeviceRule]) -> Result<(), Error> {
    const PROG_LOAD: i32 = 5;
    const PROG_ATTACH: i32 = 8;
    const PROG_TYPE_CGROUP_DEVICE: u32 = 15;
    const ATTACH_CGROUP_DEVICE: u32 = 6;
    const ALLOW_MULTI: u32 = 2;
    #[repr(C)]
    struct Load {
        kind: u32,
        count: u32,
        instructions: u64,
        licence: u64,
    }
    let attach = || -> io::Result<()> {
        let (program, folder) = (program(guards), File::open(cgroup)?);
        let (instructions, licence) = (program.as_ptr() as u64, c"Apache-2.0".as_ptr() as u64);
        let load = Load { kind: PROG_TYPE_CGROUP_DEVICE, count: program.len() as u32, instructions, licence };
        // SAFETY: each argument is laid out as the start of `union bpf_attr`, and what it points to outlives the
        // call. A load returns a new descriptor.
        unsafe {
            let loaded = Errno::result(libc::syscall(libc::SYS_bpf, PROG_LOAD, &load, size_of_val(&load)))?;
            let loaded = OwnedFd::from_raw_fd(loaded as i32);
            let attach = [folder.as_raw_fd() as u32, loaded.as_raw_fd() as u32, ATTACH_CGROUP_DEVICE, ALLOW_MULTI];
            Errno::result(libc::syscall(libc::SYS_bpf, PROG_ATTACH, &attach, size_of_val(&attach)))?;
        }
        Ok(())
    };
    attach().map_err(Error::at("attach a device filter to", cgroup))
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Instruction {
    code: u8,
    registers: u8,
    offset: i16,
    value: u32,
}

/// It is given three words: the kind of device in the low half of the first, then the major and the minor number.
fn program(guards: &[DeviceRule]) -> Vec<Instruction> {
    const CHARACTER_DEVICE: u32 = 2;
    let (result, context, kind, major, minor) = (0, 1, 2, 3, 4);
    let instruction = |code, to: u8, from: u8, offset, value| {
        let registers = if cfg!(target_endian = "little") { from << 4 | to } else { to << 4 | from };
        Instruction { code, registers, offset, value }
    };
    let load = |register, offset| instruction(0x61, register, context, offset, 0);
    let keep_low_half = |register| instruction(0x57, register, 0, 0, 0xffff);
    let skip_if_equal = |register, value, count| instruction(0x15, register, 0, count, value);
    let skip_unless_equal = |register, value, count| instruction(0x55, register, 0, count, value);
    let answer = |allow: bool| [instruction(0xb7, result, 0, 0, allow.into()), instruction(0x95, 0, 0, 0, 0)];

    let mut program = vec![load(kind, 0), keep_low_half(kind), skip_if_equal(kind, CHARACTER_DEVICE, 2)];
    program.extend(answer(true));
    program.extend([load(major, 4), load(minor, 8)]);
    for guard in guards {
        program.push(skip_unless_equal(major, guard.major, 3 * guard.allowed.len() as i16 + 2));
        for &allowed in &guard.allowed {
            program.push(skip_unless_equal(minor, allowed, 2));
            program.extend(answer(true));
        }
        program.extend(answer(false));
    }
    program.extend(answer(true));
    program
}
