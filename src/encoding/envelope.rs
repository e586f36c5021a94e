//! The wrapper around a file's metadata: a manifest, a log's header or a table's footer.
//!
//! ```text
//! magic (8) | format version (u32) | body | CRC-32 of all before it (u32)
//! ```

use std::path::Path;

use super::{Reader, checksum};
use crate::error::{Error, ErrorKind, Result};

/// What this release writes. It reads every version from 1 on.
pub(crate) const FORMAT_VERSION: u32 = 2;

/// What the envelope adds to its body.
pub(crate) const ENVELOPE_BYTES: usize = 16;

/// How every magic starts.
pub(crate) const MAGIC_PREFIX: &[u8] = b"nopedb:";

/// Names the sort of file.
pub(crate) type Magic = [u8; 8];

pub(crate) fn wrap_in_envelope(magic: &Magic, version: u32, body: &[u8]) -> Vec<u8> {
    let mut bytes = [magic, &version.to_le_bytes()[..], body].concat();
    bytes.extend(checksum(0, &bytes).to_le_bytes());
    bytes
}

/// Checks the envelope that lies at `offset` in `path`, and has `decode` read all of its body, in
/// the version that it is given.
pub(crate) fn unwrap_envelope<'a, T>(
    magic: &Magic,
    bytes: &'a [u8],
    path: &Path,
    offset: u64,
    decode: impl FnOnce(&mut Reader<'a>, u32) -> Option<T>,
) -> Result<T> {
    let damaged = |cause| Error::corrupt(path, offset, cause);
    let (covered, crc) = bytes.split_last_chunk().ok_or_else(|| damaged("the file is cut short"))?;
    let mut reader = Reader(covered);
    if reader.array().as_ref() != Some(magic) {
        return Err(damaged("nopedb's mark is not there"));
    }
    // The checksum comes first, so that damage is not taken for a newer format.
    if checksum(0, covered) != u32::from_le_bytes(*crc) {
        return Err(damaged("the metadata fails its checksum"));
    }
    let decoded = match reader.u32() {
        Some(version @ 1..=FORMAT_VERSION) => decode(&mut reader, version).filter(|_| reader.is_empty()),
        Some(version) if version > FORMAT_VERSION => {
            let message =
                format!("format version {version} is newer than this nopedb reads ({FORMAT_VERSION}); upgrade nopedb");
            return Err(Error::about(ErrorKind::NewerFormat, path, message));
        }
        _ => None,
    };
    decoded.ok_or_else(|| damaged("the metadata is malformed"))
}
