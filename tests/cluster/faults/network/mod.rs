//! Two ways to partition daemons. Either way the test's own clients still reach every controller.

mod namespaces;
mod proxies;

use std::net::{Ipv4Addr, SocketAddrV4};

pub use namespaces::Namespaces;
pub use proxies::Proxies;

use crate::harness::Daemon;

pub trait Network {
    /// Puts a daemon that has not started at this address. An agent's port is unused.
    fn attach(&mut self, daemon: &mut Daemon, address: SocketAddrV4);

    /// Lets the daemons reach a further port of one that is attached.
    fn open_port(&mut self, _address: SocketAddrV4) {}

    /// Nothing gets from the first host of a pair to the second, until the next `heal`.
    fn cut(&mut self, links: &[(Ipv4Addr, Ipv4Addr)]);

    fn heal(&mut self);
}
