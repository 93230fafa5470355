//! What a running process uses.

use std::fs;
use std::path::Path;

use berth_harness::Daemon;

const MIB: f64 = (1 << 20) as f64;

pub fn resident_mib(process: &Daemon) -> f64 {
    process.memory_mib("VmRSS")
}

pub fn peak_resident_mib(process: &Daemon) -> f64 {
    process.memory_mib("VmHWM")
}

/// Makes the peak start again from what is resident now.
pub fn forget_peak(process: &Daemon) {
    fs::write(format!("/proc/{}/clear_refs", process.pid()), "5").unwrap();
}

/// All that it has sent to the disk so far.
pub fn written_mib(process: &Daemon) -> f64 {
    let counters = fs::read_to_string(format!("/proc/{}/io", process.pid())).unwrap();
    let bytes = counters.lines().find_map(|line| line.strip_prefix("write_bytes: ")).unwrap();
    bytes.parse::<f64>().unwrap() / MIB
}

pub fn open_files(process: &Daemon) -> f64 {
    fs::read_dir(format!("/proc/{}/fd", process.pid())).unwrap().count() as f64
}

/// The size of a folder and all in it. A file that is deleted during the count adds nothing.
pub fn disk_mib(path: &Path) -> f64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| disk_mib(&entry.path())).sum(),
        Err(_) => fs::metadata(path).map_or(0.0, |file| file.len() as f64 / MIB),
    }
}

/// What this process has allocated and not freed.
pub fn own_heap_mib() -> f64 {
    // SAFETY: it only reads the allocator's counters.
    let heap = unsafe { nix::libc::mallinfo2() };
    (heap.uordblks + heap.hblkhd) as f64 / MIB
}
