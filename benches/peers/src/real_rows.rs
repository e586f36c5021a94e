//! The data sets that the script `real-data` makes.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// A key and its value.
pub type RealRow = (Box<[u8]>, Box<[u8]>);

/// Up to `max_rows` rows of the data set `name`, sorted by key, with no key twice.
pub fn read(folder: &Path, name: &str, max_rows: usize) -> Result<Vec<RealRow>> {
    let path = folder.join(name).with_extension("tsv");
    let file = File::open(&path).with_context(|| format!("reading {}; real-data makes it", path.display()))?;
    let mut rows: Vec<RealRow> = Vec::new();
    for line in BufReader::new(file).split(b'\n').take(max_rows) {
        let line = line?;
        let mut parts = line.splitn(2, |&byte| byte == b'\t');
        if let Some(key) = parts.next().filter(|key| !key.is_empty()) {
            rows.push((key.into(), parts.next().unwrap_or_default().into()));
        }
    }
    rows.sort_by(|a, b| a.0.cmp(&b.0));
    rows.dedup_by(|a, b| a.0 == b.0);
    ensure!(!rows.is_empty(), "{} has no rows", path.display());
    Ok(rows)
}
