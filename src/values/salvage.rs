//! Finding the values of a damaged database, for a repair.
//!
//! A value is looked for in three ways: through the manifest and the indexes, where it was first
//! written, and among the records that a walk through all files has met. Its checksum tells
//! whether it is the right one.

use std::collections::HashMap;
use std::sync::Arc;

use super::record::Header;
use super::{ValueFile, ValueFileMeta, ValueSet};
use crate::encoding::{Pointer, Value};
use crate::env::FileName;
use crate::error::Result;
use crate::table::TableContext;

/// The file and position of each record, by its checksum and length.
type Walked = HashMap<(u32, u64), Vec<(Arc<ValueFile>, u64)>>;

pub(crate) struct ValueSalvage {
    context: Arc<TableContext>,
    listed: ValueSet,
    has_manifest: bool,
    /// Filled when the first value is found in no other way.
    walked: Option<Walked>,
}

impl ValueSalvage {
    /// `listed` is `None` where the manifest is lost.
    pub(crate) fn new(context: &Arc<TableContext>, listed: Option<&[ValueFileMeta]>) -> Self {
        let (has_manifest, listed) = (listed.is_some(), ValueSet::open(context, listed.unwrap_or_default()));
        Self { context: context.clone(), listed, has_manifest, walked: None }
    }

    pub(crate) fn read(&mut self, pointer: Pointer) -> Result<Value> {
        let original = ValueFile::named(&self.context, pointer.origin);
        let failure = match self.listed.with_open(vec![original.clone()]).read(pointer) {
            Ok(value) => return Ok(value),
            Err(failure) => failure,
        };
        if let Ok(value) = original.read_original(pointer) {
            return Ok(value);
        }
        let walked = match &mut self.walked {
            Some(walked) => walked,
            // With the manifest and all indexes intact, a value that they do not lead to is gone.
            none if self.has_manifest && self.listed.files().iter().all(|file| file.extents().is_ok()) => {
                none.insert(Walked::new())
            }
            none => none.insert(walk(&self.context)?),
        };
        let mut places = walked.get(&(pointer.checksum, pointer.len.into())).into_iter().flatten();
        places.find_map(|(file, position)| file.read_at(*position, pointer).ok()).ok_or(failure)
    }
}

/// Goes through each file from record to record, up to its index or its first damaged header.
fn walk(context: &Arc<TableContext>) -> Result<Walked> {
    let mut walked = Walked::new();
    for name in context.files.folder().files()? {
        let FileName::Values(number) = name else { continue };
        let file = ValueFile::named(context, number);
        let Ok(size) = file.with_descriptor(|named| named.size()) else { continue };
        let mut position = 0;
        while let Ok(header) = file.with_descriptor(|named| Header::read(named, position, size)) {
            walked.entry((header.checksum, header.record_len())).or_default().push((file.clone(), position));
            position += header.record_len();
        }
    }
    Ok(walked)
}
