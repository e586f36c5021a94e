//! How values are stored and sent: as MessagePack with field names.
//!
//! A format that describes itself can hold any serde type, also untagged enums and skipped fields.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The bytes of `value`.
pub fn encode(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(256);
    rmp_serde::encode::write_named(&mut bytes, value).map_err(io::Error::other)?;
    Ok(bytes)
}

/// The value that [`encode`] made `bytes` of.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    rmp_serde::from_slice(bytes).map_err(|cause| {
        io::Error::new(io::ErrorKind::InvalidData, format!("cannot decode {}: {cause}", std::any::type_name::<T>()))
    })
}

/// Decodes the result of a `get`.
pub(crate) fn decode_stored<T: DeserializeOwned>(stored: Option<nopedb::Value>) -> io::Result<Option<T>> {
    stored.map(|bytes| decode(&bytes)).transpose()
}
