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

/// Denies all character devices of one major number, except those in `allowed`.
pub struct DeviceRule {
    major: u32,
    allowed: BTreeSet<u32>,
    /// Cgroup v1 cannot make exceptions to a denial of a whole major number, so there each minor number is denied by
    /// itself.
    denied: BTreeSet<u32>,
}

/// Rules that allow the devices in `own`, and deny every other GPU, even one that discovery missed or that comes later.
/// `known` are the numbers of all of the node's GPUs.
pub fn device_rules(own: &[DeviceNumber], known: &[DeviceNumber], root: &Path) -> Vec<DeviceRule> {
    let majors = [NVIDIA_MAJOR, DRM_MAJOR].into_iter().chain(capability_major(root));
    majors.map(|major| rule_for_major(major, own, known)).collect()
}

fn rule_for_major(major: u32, own: &[DeviceNumber], known: &[DeviceNumber]) -> DeviceRule {
    let minors = |numbers: &[DeviceNumber]| -> BTreeSet<u32> {
        numbers.iter().filter(|&&(its_major, _)| its_major == major).map(|&(_, minor)| minor).collect()
    };
    let mut allowed = minors(own);
    if major == NVIDIA_MAJOR {
        allowed.extend(NVIDIA_SHARED_MINORS);
    }
    let denied = (0..256).chain(minors(known)).filter(|minor| !allowed.contains(minor)).collect();
    DeviceRule { major, allowed, denied }
}

/// Applies the rules in cgroup v1.
pub fn deny_by_number(cgroup: &Path, device_rules: &[DeviceRule]) -> Result<(), Error> {
    let path = cgroup.join("devices.deny");
    let deny = || {
        let mut file = OpenOptions::new().write(true).open(&path)?;
        let mut numbers = device_rules.iter().flat_map(|rule| rule.denied.iter().map(|minor| (rule.major, minor)));
        // The kernel takes one rule from each write.
        numbers.try_for_each(|(major, minor)| file.write_all(format!("c {major}:{minor} rwm").as_bytes()))
    };
    deny().map_err(Error::file("write", &path))
}

/// Applies the rules in cgroup v2, as an eBPF program. It is attached and not linked, so that it outlives this process.
pub fn attach_filter(cgroup: &Path, device_rules: &[DeviceRule]) -> Result<(), Error> {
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
        let (program, folder) = (program(device_rules), File::open(cgroup)?);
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
    attach().map_err(Error::file("attach a device filter to", cgroup))
}

#[derive(Clone, Copy)]
#[repr(C)]
struct BpfInstruction {
    code: u8,
    registers: u8,
    offset: i16,
    value: u32,
}

/// Compiles the rules. The kernel gives the program three words: the kind of device in the low half of the first, then
/// the major and the minor number.
fn program(device_rules: &[DeviceRule]) -> Vec<BpfInstruction> {
    const CHARACTER_DEVICE: u32 = 2;
    let (result, context, kind, major, minor) = (0, 1, 2, 3, 4);
    let instruction = |code, to: u8, from: u8, offset, value| {
        let registers = if cfg!(target_endian = "little") { from << 4 | to } else { to << 4 | from };
        BpfInstruction { code, registers, offset, value }
    };
    let load = |register, offset| instruction(0x61, register, context, offset, 0);
    let keep_low_half = |register| instruction(0x57, register, 0, 0, 0xffff);
    let skip_if_equal = |register, value, count| instruction(0x15, register, 0, count, value);
    let skip_unless_equal = |register, value, count| instruction(0x55, register, 0, count, value);
    let answer = |allow: bool| [instruction(0xb7, result, 0, 0, allow.into()), instruction(0x95, 0, 0, 0, 0)];

    let mut program = vec![load(kind, 0), keep_low_half(kind), skip_if_equal(kind, CHARACTER_DEVICE, 2)];
    program.extend(answer(true));
    program.extend([load(major, 4), load(minor, 8)]);
    for rule in device_rules {
        // Each allowed minor number takes three instructions, and the denial after them takes two.
        let rule_length = 3 * rule.allowed.len() as i16 + 2;
        program.push(skip_unless_equal(major, rule.major, rule_length));
        for &allowed in &rule.allowed {
            program.push(skip_unless_equal(minor, allowed, 2));
            program.extend(answer(true));
        }
        program.extend(answer(false));
    }
    program.extend(answer(true));
    program
}
