//! Fails writes, delays syncs, and records how much of each file has been synced.
//!
//! A file's length at its last sync is all that a power cut leaves of it, provided that synced bytes are never
//! overwritten. RocksDB only appends.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::errno::Errno;
use nix::libc::{self, c_int, c_long, c_void, off_t, size_t, ssize_t};

use crate::{CONTROL, setting};

struct DataFile {
    length: u64,
    record: PathBuf,
}

/// Returns `None` for the daemon's log, and for sockets and pipes, which signal handlers write to.
fn data_file(descriptor: c_int) -> Option<DataFile> {
    // SAFETY: `stat` is plain data, which `fstat` fills in.
    let status = unsafe {
        let mut status: libc::stat = std::mem::zeroed();
        (descriptor > libc::STDERR_FILENO && libc::fstat(descriptor, &mut status) == 0).then_some(status)?
    };
    if status.st_mode & libc::S_IFMT != libc::S_IFREG {
        return None;
    }
    let record = CONTROL.as_ref()?.join(format!("synced/{}", status.st_ino));
    Some(DataFile { length: status.st_size as u64, record })
}

/// Appends with a raw system call, since libc's `write` would call this library again.
pub fn append(path: &Path, number: u64) {
    let file = File::options().create(true).append(true).open(path).expect("the control folder is writable");
    // SAFETY: it writes the eight bytes of `number`.
    let written = unsafe { libc::syscall(libc::SYS_write, file.as_raw_fd(), &raw const number, 8usize) };
    assert_eq!(written, 8, "cannot write {}", path.display());
}

fn write_with(descriptor: c_int, real: impl FnOnce() -> c_long) -> ssize_t {
    if let Some(file) = data_file(descriptor) {
        if setting("full") != 0 {
            Errno::ENOSPC.set();
            return -1;
        }
        if file.length == 0 {
            // A deleted file may have had this inode.
            let _ = fs::remove_file(file.record);
        }
    }
    real() as ssize_t
}

fn sync_with(call: c_long, descriptor: c_int) -> c_int {
    // The length is read first, because the sync does not cover what another thread appends during it.
    let file = data_file(descriptor);
    if let (Some(control), delay @ 1..) = (&*CONTROL, setting("sync-delay-ms")) {
        std::thread::sleep(Duration::from_millis(delay as u64));
        append(&control.join("delayed"), delay as u64);
    }
    // SAFETY: both syncs take only a descriptor.
    let result = unsafe { libc::syscall(call, descriptor) };
    if let (Some(file), 0) = (file, result) {
        append(&file.record, file.length);
    }
    result as c_int
}

#[unsafe(no_mangle)]
unsafe extern "C" fn write(descriptor: c_int, bytes: *const c_void, count: size_t) -> ssize_t {
    // SAFETY: the caller's own arguments.
    write_with(descriptor, || unsafe { libc::syscall(libc::SYS_write, descriptor, bytes, count) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pwrite64(descriptor: c_int, bytes: *const c_void, count: size_t, offset: off_t) -> ssize_t {
    // SAFETY: the caller's own arguments.
    write_with(descriptor, || unsafe { libc::syscall(libc::SYS_pwrite64, descriptor, bytes, count, offset) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pwrite(descriptor: c_int, bytes: *const c_void, count: size_t, offset: off_t) -> ssize_t {
    // SAFETY: the caller's own arguments.
    unsafe { pwrite64(descriptor, bytes, count, offset) }
}

#[unsafe(no_mangle)]
extern "C" fn fsync(descriptor: c_int) -> c_int {
    sync_with(libc::SYS_fsync, descriptor)
}

#[unsafe(no_mangle)]
extern "C" fn fdatasync(descriptor: c_int) -> c_int {
    sync_with(libc::SYS_fdatasync, descriptor)
}
