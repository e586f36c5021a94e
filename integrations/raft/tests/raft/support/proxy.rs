//! A proxy in front of each node. It gives the node an address that outlasts restarts, and makes partitions.
//!
//! A cut link holds its bytes and delivers them once it heals, as TCP does. So old messages arrive late.

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinHandle;

/// Stands for the sender of a connection that is not a node's.
const CLIENT: u64 = 0;

/// From which node to which no bytes pass.
pub type Cuts = BTreeSet<(u64, u64)>;

/// An address that stays reserved, and refuses connections while its node is down.
pub struct Proxy(TcpSocket);

impl Proxy {
    pub fn new() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        // Set after the bind, so that the port is not one that another proxy has.
        socket.set_reuseport(true).unwrap();
        Self(socket)
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }

    /// Passes connections on to `node` at `target`, until the task is aborted.
    pub fn serve(&self, node: u64, target: SocketAddr, cuts: watch::Receiver<Cuts>) -> JoinHandle<()> {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseport(true).and_then(|()| socket.bind(self.address())).unwrap();
        let listener = socket.listen(1024).unwrap();
        tokio::spawn(async move {
            loop {
                tokio::spawn(relay(listener.accept().await.unwrap().0, node, target, cuts.clone()));
            }
        })
    }
}

async fn relay(mut near: TcpStream, node: u64, target: SocketAddr, cuts: watch::Receiver<Cuts>) -> io::Result<()> {
    let mut start = [0; 64];
    near.peek(&mut start).await?;
    let start = String::from_utf8_lossy(&start);
    let sender = start.split_once("?from=").and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
    let sender = sender.unwrap_or(CLIENT);

    let mut far = TcpStream::connect(target).await?;
    near.set_nodelay(true).and(far.set_nodelay(true))?;
    let ((from_near, to_near), (from_far, to_far)) = (near.split(), far.split());
    tokio::select! {
        result = pass(from_near, to_far, (sender, node), cuts.clone()) => result,
        result = pass(from_far, to_near, (node, sender), cuts) => result,
    }
}

async fn pass(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    link: (u64, u64),
    mut cuts: watch::Receiver<Cuts>,
) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let len = from.read(&mut buffer).await?;
        cuts.wait_for(|cuts| !cuts.contains(&link)).await.map_err(io::Error::other)?;
        if len == 0 {
            return Ok(());
        }
        to.write_all(&buffer[..len]).await?;
    }
}
