//! Where a run's databases and results go.

use std::fs;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::options::Options;
use crate::report::{Table, Targets};

/// A folder that goes when its handle does.
pub fn scratch(options: &Options) -> Result<TempDir> {
    let folder = fs::create_dir_all(&options.dir).and_then(|()| TempDir::with_prefix_in("scratch-", &options.dir));
    folder.with_context(|| format!("making a folder in {}", options.dir.display()))
}

pub fn count(rows: u64) -> String {
    if rows >= 1_000_000 { format!("{}M", (rows / 10_000) as f64 / 100.0) } else { format!("{}k", rows as f64 / 1e3) }
}

/// Prints `table` and saves it under `name`, unless it is empty. Returns how many rows it has.
pub fn table(options: &Options, name: &str, heading: &str, table: &Table, targets: Targets) -> Result<usize> {
    if !table.lines.is_empty() {
        let pages = if options.no_thp { "; no huge pages" } else { "" };
        let markdown = table.markdown(&format!("{heading}{pages}"), targets);
        println!("{markdown}");
        save(options, &format!("{name}.md"), &markdown)?;
        save(options, &format!("{name}.tsv"), &table.tsv())?;
    }
    Ok(table.lines.len())
}

pub fn save(options: &Options, file_name: &str, text: &str) -> Result<()> {
    let (name, extension) = file_name.rsplit_once('.').expect("every result has an extension");
    let file_name = format!("{name}{}.{extension}", if options.no_thp { "-no-thp" } else { "" });
    let saved = fs::create_dir_all(&options.out).and_then(|()| fs::write(options.out.join(file_name), text));
    saved.with_context(|| format!("saving results in {}", options.out.display()))
}
