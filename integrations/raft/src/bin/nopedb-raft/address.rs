//! Nodes' addresses, which are `HOST:PORT`.

use std::net::IpAddr;

use anyhow::{Result, ensure};
use hyper::http::uri::Authority;

const MAX_ADDRESS_BYTES: usize = 260;

pub fn parse(text: &str) -> Result<Authority> {
    ensure!(text.len() <= MAX_ADDRESS_BYTES, "an address is at most {MAX_ADDRESS_BYTES} bytes long");
    match text.parse::<Authority>() {
        Ok(address) if address.port().is_some() && !address.host().is_empty() && !text.contains('@') => Ok(address),
        _ => anyhow::bail!("{text:?} is not HOST:PORT"),
    }
}

/// Judges by the text alone, since whoever owns a name can point it at loopback.
pub fn is_loopback(address: &Authority) -> bool {
    let host = address.host().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}
