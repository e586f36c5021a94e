//! A client holds only a filter of the bad URLs, and asks the store to confirm each "maybe".
//!
//! `cargo run --release --example blocklist`

use nopedb::Db;
use nopedb::filter::{RibbonBuilder, RibbonView};

const SITES: u32 = 1_000_000;

fn url(site: u32) -> String {
    format!("https://site{site}.example/login")
}

fn is_bad(site: u32) -> bool {
    site.is_multiple_of(20)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // The server stores the list, and publishes a Ribbon filter of it.
    let dir = tempfile::tempdir()?;
    let server = Db::open(dir.path())?;
    let listed = server.ingest((0..SITES).filter(|&site| is_bad(site)).map(|site| (url(site), "phishing")))?;
    let mut builder = RibbonBuilder::new(0.001)?;
    let mut urls = server.iter().keys();
    while let Some(url) = urls.next_ref()? {
        builder.insert(url);
    }
    let download = builder.build()?.to_bytes();
    println!("{listed} bad URLs, in a download of {} kB", download.len() / 1000);

    // The client asks the downloaded bytes in place about every site. A "no" from the filter is final.
    let filter = RibbonView::from_bytes(&download)?;
    let (mut asked, mut blocked) = (0, 0);
    for site in 0..SITES {
        let url = url(site);
        let maybe = filter.contains(&url);
        let block = maybe && server.contains(&url)?;
        assert_eq!(block, is_bad(site));
        asked += u32::from(maybe);
        blocked += u32::from(block);
    }
    println!("{SITES} visits: {blocked} blocked, {} false alarms cleared by the store", asked - blocked);
    println!("{asked} reads from the store made, {} avoided", SITES - asked);
    Ok(())
}
