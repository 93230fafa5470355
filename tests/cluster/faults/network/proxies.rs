//! Partitions that need no root: daemons reach each other through TCP proxies, which can hold bytes back.

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;

use super::Network;
use crate::harness::Daemon;
use crate::support::host_faults::preload;

type Link = (Ipv4Addr, Ipv4Addr);
type Cuts = watch::Receiver<BTreeSet<Link>>;

pub struct Proxies {
    cuts: watch::Sender<BTreeSet<Link>>,
    runtime: Runtime,
}

impl Proxies {
    pub fn new() -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        Self { cuts: watch::Sender::default(), runtime }
    }
}

impl Network for Proxies {
    fn attach(&mut self, daemon: &mut Daemon, address: SocketAddrV4) {
        preload(&mut daemon.command).env("BERTH_PRELOAD_SOURCE", address.ip().to_string());
        self.open_port(address);
    }

    fn open_port(&mut self, address: SocketAddrV4) {
        let listener = self.runtime.block_on(TcpListener::bind((*address.ip(), address.port() + 1))).unwrap();
        let cuts = self.cuts.subscribe();
        self.runtime.spawn(async move {
            loop {
                if let Ok((caller, SocketAddr::V4(source))) = listener.accept().await {
                    tokio::spawn(relay(caller, *source.ip(), address, cuts.clone()));
                }
            }
        });
    }

    fn cut(&mut self, links: &[Link]) {
        self.cuts.send_modify(|cuts| cuts.extend(links));
    }

    fn heal(&mut self) {
        self.cuts.send_modify(BTreeSet::clear);
    }
}

async fn relay(mut caller: TcpStream, source: Ipv4Addr, target: SocketAddrV4, cuts: Cuts) -> io::Result<()> {
    let mut called = TcpStream::connect(target).await?;
    caller.set_nodelay(true)?;
    called.set_nodelay(true)?;
    let ((from_caller, to_caller), (from_called, to_called)) = (caller.split(), called.split());
    tokio::select! {
        ended = pump(from_caller, to_called, (source, *target.ip()), cuts.clone()) => ended,
        ended = pump(from_called, to_caller, (*target.ip(), source), cuts) => ended,
    }
}

/// What is sent over a cut link arrives when it heals, as it would by TCP's retransmission.
async fn pump(mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, link: Link, mut cuts: Cuts) -> io::Result<()> {
    let mut bytes = vec![0; 64 << 10];
    loop {
        let read = from.read(&mut bytes).await;
        cuts.wait_for(|cuts| !cuts.contains(&link)).await.map_err(io::Error::other)?;
        match read? {
            0 => return Ok(()),
            count => to.write_all(&bytes[..count]).await?,
        }
    }
}
