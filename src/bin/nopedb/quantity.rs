//! Sizes, counts, rates and durations, as typed and as shown.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use indicatif::HumanCount;

pub fn parse_size(text: &str) -> Result<usize> {
    let size: ByteSize = text.parse().ok().context("expected a size such as 65536, 64KiB, 256MiB or 1GB")?;
    usize::try_from(size.as_u64()).context("too large for this machine")
}

pub fn parse_count(text: &str) -> Result<u64> {
    let text = text.replace('_', "");
    if let Ok(count) = text.parse() {
        return Ok(count);
    }
    // Scaled in decimal, since 1.1 * 1e3 is not whole in binary.
    let number = text.to_lowercase().replace('k', "e3").replace('m', "e6").replace(['g', 'b'], "e9");
    let count = number.parse::<f64>().ok().filter(|n| n.fract() == 0.0 && (0.0..u64::MAX as f64).contains(n));
    Ok(count.context("expected a whole number such as 5000, 20M or 1e9")? as u64)
}

pub fn parse_rate(text: &str) -> Result<f64> {
    let rate = text.replace('%', "e-2").parse::<f64>().ok().filter(|&rate| rate > 0.0 && rate < 1.0);
    rate.context("expected a rate above 0 and below 1, such as 0.01 or 1%")
}

pub fn parse_lifetime(text: &str) -> Result<Duration> {
    let lifetime = humantime::parse_duration(text)?;
    ensure!(!lifetime.is_zero(), "expected a time above zero, such as 90s, 12h or 30days");
    expiry_after(lifetime)?;
    Ok(lifetime)
}

pub fn expiry_after(lifetime: Duration) -> Result<SystemTime> {
    SystemTime::now().checked_add(lifetime).context("the time is too long")
}

pub fn size(bytes: u64) -> String {
    ByteSize(bytes).display().iec().to_string()
}

/// "1 row", "1,200 rows".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

/// A percentage with about three significant digits.
pub fn percent(rate: f64) -> String {
    let percent = rate * 100.0;
    if percent > 0.0 && percent < 1e-4 {
        return format!("{percent:.0e}%");
    }
    let decimals = if percent > 0.0 { 2.0 - percent.log10().floor() } else { 0.0 };
    format!("{percent:.*}%", decimals as usize)
}
