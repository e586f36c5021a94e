//! Hexadecimal as `ldb` writes it.

use anyhow::{Result, anyhow, ensure};

use crate::output::excerpt;

/// Appends `0x` and the upper-case digits of `bytes`.
pub fn encode(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(b"0x");
    let start = out.len();
    out.resize(start + bytes.len() * 2, 0);
    faster_hex::hex_encode_upper(bytes, &mut out[start..]).expect("two digits fit for each byte");
}

/// Decodes digits of either case, with or without `0x`, into `buffer`.
pub fn decode<'a>(text: &[u8], buffer: &'a mut Vec<u8>) -> Result<&'a [u8]> {
    let digits = match text.trim_ascii() {
        [b'0', b'x' | b'X', digits @ ..] | digits => digits,
    };
    let not_hex = |why| anyhow!("{} is not hexadecimal: {why}", excerpt(text));
    ensure!(digits.len() % 2 == 0, not_hex("it has an odd number of digits"));
    buffer.resize(digits.len() / 2, 0);
    faster_hex::hex_decode(digits, buffer).map_err(|_| not_hex("the digits are 0-9 and A-F"))?;
    Ok(buffer)
}
