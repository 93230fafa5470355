//! Hides a secret in this process's command line, which `ps` shows to every user of the host.

use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;

/// The position of `arg_start` in `/proc/self/stat`, counted from the field after the program's name.
const START_FIELD: usize = 45;

/// Overwrites `secret` wherever the command line has it.
pub fn hide(secret: &str) -> io::Result<()> {
    let line = fs::read("/proc/self/cmdline")?;
    let stat = fs::read_to_string("/proc/self/stat")?;
    let start = stat.rsplit_once(") ").and_then(|(_, fields)| fields.split(' ').nth(START_FIELD)?.parse::<u64>().ok());
    let start = start.ok_or(io::ErrorKind::InvalidData)?;
    for at in (0..line.len()).filter(|&at| line[at..].starts_with(secret.as_bytes())) {
        let memory = OpenOptions::new().write(true).open("/proc/self/mem")?;
        memory.write_all_at(&b"x".repeat(secret.len()), start + at as u64)?;
    }
    Ok(())
}
