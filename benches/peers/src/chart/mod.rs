//! The documentation's charts, drawn from saved results.

mod long_run;
mod reads;
mod speed;
mod svg;

use anyhow::{Context, Result};

use crate::options::Options;
use crate::suites::churn::timeline;

/// Returns how many charts it drew.
pub fn run(options: &Options) -> Result<usize> {
    // The long run is made only on request, so its results may well be missing.
    let cases = if options.out.join(timeline::FILE_NAME).exists() {
        options.cases(&["speed", "reads", "long"], &[])?
    } else {
        options.cases(&["speed", "reads"], &["long"])?
    };
    // Each chart is saved even if another's results are missing.
    let saved: Vec<_> = cases.iter().map(|case| save(options, case)).collect();
    saved.into_iter().collect::<Result<()>>().map(|()| cases.len())
}

fn save(options: &Options, case: &str) -> Result<()> {
    let (name, svg) = match case {
        "speed" => ("speed.svg", speed::draw(&options.out)?),
        "reads" => ("reads-per-miss.svg", reads::draw(&options.out)?),
        _ => ("long-run.svg", long_run::draw(&options.out)?),
    };
    let path = options.images.join(name);
    let written = std::fs::create_dir_all(&options.images).and_then(|()| std::fs::write(&path, svg));
    written.with_context(|| format!("writing {}", path.display()))?;
    println!("{}", path.display());
    Ok(())
}
