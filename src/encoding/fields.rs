//! Tagged fields, so that metadata can gain a field without a new format version.
//!
//! ```text
//! count (varint) | for each field: tag (varint) | length (varint) | contents
//! ```
//!
//! A reader passes over a tag that it does not know. So a field that changes what other bytes mean
//! still needs a new version.

use super::{Reader, put_bytes, put_varint};

#[derive(Default)]
pub(crate) struct FieldsBuilder {
    count: u64,
    bytes: Vec<u8>,
}

impl FieldsBuilder {
    pub(crate) fn add(&mut self, tag: u64, encode: impl FnOnce(&mut Vec<u8>)) {
        let mut contents = Vec::new();
        encode(&mut contents);
        put_varint(&mut self.bytes, tag);
        put_bytes(&mut self.bytes, &contents);
        self.count += 1;
    }

    /// Leaves the field out for `None`.
    pub(crate) fn add_number(&mut self, tag: u64, number: Option<u64>) {
        if let Some(number) = number {
            self.add(tag, |out| put_varint(out, number));
        }
    }

    pub(crate) fn finish(self, out: &mut Vec<u8>) {
        put_varint(out, self.count);
        out.extend(self.bytes);
    }
}

pub(crate) struct Fields<'a>(Vec<(u64, &'a [u8])>);

impl<'a> Fields<'a> {
    pub(crate) fn decode(reader: &mut Reader<'a>) -> Option<Self> {
        reader.list(|reader| Some((reader.count()?, reader.bytes()?))).map(Self)
    }

    /// The outer `None` is for a malformed field, and the inner one for a missing one.
    pub(crate) fn get<T>(&self, tag: u64, decode: impl FnOnce(&mut Reader<'a>) -> Option<T>) -> Option<Option<T>> {
        let Some(&(_, contents)) = self.0.iter().find(|(found, _)| *found == tag) else { return Some(None) };
        let mut reader = Reader(contents);
        let value = decode(&mut reader)?;
        reader.is_empty().then_some(Some(value))
    }

    /// As [`get`](Self::get), for a field that counts bytes or keys.
    pub(crate) fn number(&self, tag: u64) -> Option<Option<u64>> {
        self.get(tag, Reader::count)
    }
}
