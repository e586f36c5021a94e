//! Ports for processes that must know each other's before they start.

use std::net::TcpListener;

/// The first of `count` free ports in a row. They are below those that the system hands out, so they stay free.
pub fn free_ports(count: u16) -> u16 {
    let are_free = |first: &u16| (*first..first + count).all(|port| TcpListener::bind(("127.0.0.1", port)).is_ok());
    std::iter::repeat_with(|| fastrand::u16(10_000..30_000)).find(are_free).expect("the search has no end")
}
