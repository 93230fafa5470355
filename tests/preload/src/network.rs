//! Sends a daemon's connections through the test's proxies, from a source address that identifies the daemon.
//! It can also refuse them, as a firewall does.

use std::net::Ipv4Addr;
use std::sync::LazyLock;

use nix::errno::Errno;
use nix::libc::{self, c_int, in_addr, sockaddr, sockaddr_in, socklen_t};

use crate::{CONTROL, disk, setting};

static SOURCE: LazyLock<Option<Ipv4Addr>> = LazyLock::new(|| std::env::var("BERTH_PRELOAD_SOURCE").ok()?.parse().ok());

#[unsafe(no_mangle)]
unsafe extern "C" fn connect(socket: c_int, address: *const sockaddr, length: socklen_t) -> c_int {
    // SAFETY: the caller gives a valid address, and its family says which type it has.
    unsafe {
        let is_ipv4 = c_int::from((*address).sa_family) == libc::AF_INET;
        let asked = is_ipv4.then(|| address.cast::<sockaddr_in>().read_unaligned());
        if let Some((control, asked)) = CONTROL.as_ref().zip(asked)
            && setting("refused-host") == i64::from(u32::from_be(asked.sin_addr.s_addr))
        {
            disk::append(&control.join("refused"), 0);
            Errno::ECONNREFUSED.set();
            return -1;
        }
        let Some((source, asked)) = SOURCE.zip(asked) else {
            return libc::syscall(libc::SYS_connect, socket, address, length) as c_int;
        };
        let from = sockaddr_in { sin_port: 0, sin_addr: in_addr { s_addr: source.to_bits().to_be() }, ..asked };
        let proxy = sockaddr_in { sin_port: u16::from_be(asked.sin_port).wrapping_add(1).to_be(), ..asked };
        match libc::bind(socket, (&raw const from).cast(), length) {
            0 => libc::syscall(libc::SYS_connect, socket, &raw const proxy, length) as c_int,
            failed => failed,
        }
    }
}
