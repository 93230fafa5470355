//! Two ways to partition daemons. Either way the test's own clients still reach every controller.

mod namespaces;
mod proxies;

use std::net::{Ipv4Addr, SocketAddrV4};

pub use namespaces::Namespaces;
pub use proxies::Proxies;

use crate::harness::Daemon;

pub trait Network {
    /// Gives a daemon this address. Call it before the daemon starts. An agent does not listen, so its port is unused.
    fn attach(&mut self, daemon: &mut Daemon, address: SocketAddrV4);

    /// Lets the daemons reach another port of an attached daemon.
    fn open_port(&mut self, _address: SocketAddrV4) {}

    /// Blocks all traffic from the first host of each pair to the second, until the next `heal`.
    fn cut(&mut self, links: &[(Ipv4Addr, Ipv4Addr)]);

    fn heal(&mut self);
}
