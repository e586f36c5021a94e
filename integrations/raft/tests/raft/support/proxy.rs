//! A proxy in front of each node. It gives the node an address that outlasts restarts, and makes partitions.
//!
//! A cut link holds its bytes and delivers them once it heals, as TCP does. So old messages arrive late.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

/// Stands for the sender of a connection that is not a node's.
const CLIENT: u64 = 0;

#[derive(Default)]
pub struct Links {
    /// Where each running node listens.
    pub nodes: BTreeMap<u64, SocketAddr>,
    /// From which node to which no bytes pass.
    pub cut: BTreeSet<(u64, u64)>,
}

pub async fn start(node: u64, links: watch::Receiver<Links>) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        loop {
            tokio::spawn(relay(listener.accept().await.unwrap().0, node, links.clone()));
        }
    });
    address
}

async fn relay(mut near: TcpStream, node: u64, links: watch::Receiver<Links>) -> io::Result<()> {
    let mut start = [0; 64];
    near.peek(&mut start).await?;
    let start = String::from_utf8_lossy(&start);
    let sender = start.split_once("?from=").and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
    let sender = sender.unwrap_or(CLIENT);

    let address = links.borrow().nodes.get(&node).copied().ok_or(io::ErrorKind::ConnectionRefused)?;
    let mut far = TcpStream::connect(address).await?;
    near.set_nodelay(true).and(far.set_nodelay(true))?;
    let ((from_near, to_near), (from_far, to_far)) = (near.split(), far.split());
    tokio::select! {
        result = pass(from_near, to_far, (sender, node), links.clone()) => result,
        result = pass(from_far, to_near, (node, sender), links) => result,
    }
}

async fn pass(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    link: (u64, u64),
    mut links: watch::Receiver<Links>,
) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let len = from.read(&mut buffer).await?;
        links.wait_for(|links| !links.cut.contains(&link)).await.map_err(io::Error::other)?;
        if len == 0 {
            return Ok(());
        }
        to.write_all(&buffer[..len]).await?;
    }
}
