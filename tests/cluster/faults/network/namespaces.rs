//! Real partitions, which need root. Each daemon has a network namespace on one bridge, and nftables drops packets.
//!
//! The namespaces have no names, so the kernel removes them however the test ends. None has a route to the outside.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;

use nix::sched::{CloneFlags, setns, unshare};

use super::Network;
use crate::harness::Daemon;

const CLIENTS_HOST: u8 = 200;

pub struct Namespaces {
    hosts: BTreeMap<Ipv4Addr, Arc<File>>,
    filtering: BTreeSet<Ipv4Addr>,
}

impl Namespaces {
    /// Moves this thread, and the threads and processes that it goes on to start, into the bridge's namespace.
    pub fn new() -> Self {
        enter_new_namespace();
        run(&mut Command::new("ip"), "link add hub up type bridge");
        Self { hosts: BTreeMap::new(), filtering: BTreeSet::new() }
    }

    fn nft(&self, host: Ipv4Addr, line: &str) {
        run(inside(&self.hosts[&host], &mut Command::new("nft")), line);
    }
}

impl Network for Namespaces {
    fn attach(&mut self, daemon: &mut Daemon, address: SocketAddrV4) {
        let (host, hub) = (*address.ip(), nix::unistd::gettid());
        let [a, b, c, number] = host.octets();
        if self.hosts.is_empty() {
            run(&mut Command::new("ip"), &format!("address add {a}.{b}.{c}.{CLIENTS_HOST}/24 dev hub scope global"));
        }
        let make = move || {
            let namespace = enter_new_namespace();
            run(&mut Command::new("ip"), &format!("link add wire up type veth peer name port{number} netns {hub}"));
            run(&mut Command::new("ip"), &format!("address add {host}/24 dev wire scope global"));
            namespace
        };
        let namespace = Arc::new(std::thread::spawn(make).join().unwrap());
        run(&mut Command::new("ip"), &format!("link set port{number} master hub up"));
        inside(&namespace, &mut daemon.command);
        self.hosts.insert(host, namespace);
        self.nft(host, "add table ip faults ; add chain ip faults arrivals { type filter hook input priority 0 ; }");
    }

    fn cut(&mut self, links: &[(Ipv4Addr, Ipv4Addr)]) {
        for &(from, to) in links {
            self.nft(to, &format!("add rule ip faults arrivals ip saddr {from} drop"));
            self.filtering.insert(to);
        }
    }

    fn heal(&mut self) {
        for host in std::mem::take(&mut self.filtering) {
            self.nft(host, "flush chain ip faults arrivals");
        }
    }
}

/// The cluster's addresses are in 127/8, which here is taken from the loopback device and routed like any other.
fn enter_new_namespace() -> File {
    unshare(CloneFlags::CLONE_NEWNET).expect("making a network namespace needs root");
    std::fs::write("/proc/sys/net/ipv4/conf/all/route_localnet", "1").unwrap();
    run(&mut Command::new("ip"), "link set lo up");
    run(&mut Command::new("ip"), "address delete 127.0.0.1/8 dev lo");
    File::open("/proc/thread-self/ns/net").unwrap()
}

fn inside<'a>(namespace: &Arc<File>, command: &'a mut Command) -> &'a mut Command {
    let namespace = namespace.clone();
    // SAFETY: `setns` is one system call, which is safe between fork and exec.
    unsafe { command.pre_exec(move || Ok(setns(&*namespace, CloneFlags::CLONE_NEWNET)?)) }
}

fn run(command: &mut Command, line: &str) {
    let output = command.args(line.split(' ')).output().expect("iproute2 and nftables are installed");
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}
