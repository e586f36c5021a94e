//! `size`.

use anyhow::Result;
use clap::Args;
use indicatif::HumanCount;
use nopedb::filter::{BloomSize, classic_bits, classic_probes, ribbon_bits_per_key};

use crate::output::Output;
use crate::quantity::{counted, parse_count, parse_rate, percent, size};

/// Work out the filter memory and probe count for a planned load
#[derive(Args)]
#[command(after_help = "Examples:
  nopedb size --keys 1000000 --rate 0.01
  nopedb size --keys 20M --rate 0.1%")]
pub struct Size {
    /// How many keys, such as 5000, 20M or 1e9
    #[arg(long, value_name = "N", value_parser = parse_count)]
    keys: u64,
    /// The false-positive rate to reach, such as 0.01 or 1%
    #[arg(long, value_name = "P", value_parser = parse_rate)]
    rate: f64,
}

impl Size {
    pub fn run(self) -> Result<()> {
        let Self { keys, rate } = self;
        anyhow::ensure!(keys > 0, "--keys must be at least 1");
        let bloom = BloomSize::for_rate(keys, rate)?;
        let ribbon_bits = ribbon_bits_per_key(rate)?;
        let classic = classic_bits(keys, rate)?;
        let row = |name: &str, bytes: u64, bits_per_key: f64, probes: &dyn std::fmt::Display| {
            format!("{name:<16}{:>11}{:>19}{bits_per_key:>10.2}{probes:>8}", size(bytes), HumanCount(bytes).to_string())
        };
        let lines = [
            format!("{} at a false-positive rate of {}\n", counted(keys, "key"), percent(rate)),
            format!("{:<16}{:>11}{:>19}{:>10}{:>8}", "filter", "memory", "bytes", "bits/key", "probes"),
            row("bloom", bloom.bytes, bloom.bits_per_key, &bloom.probes),
            row("ribbon", (ribbon_bits * keys as f64 / 8.0).ceil() as u64, ribbon_bits, &"-"),
            row("textbook Bloom", classic.div_ceil(8), classic as f64 / keys as f64, &classic_probes(rate)?),
            format!("\nThe textbook filter has {} bits, and costs a cache miss for each probe.", HumanCount(classic)),
        ];
        Output::report(lines.join("\n"))
    }
}
