//! Changes as JSON Lines, one line for each operation:
//!
//! ```text
//! {"position":"9f3c2a1b-38-7d004e11","op":"put","keyspace":"default","key":"a","value":"1","more":true}
//! {"position":"9f3c2a1b-38-7d004e11","op":"delete_range","keyspace":"jobs","start":"b","end_hex":"0xFF"}
//! ```

use std::collections::BTreeMap;

use anyhow::Result;
use nopedb::{Change, Operation};
use serde::Serialize;

use super::dump::{spell, unix_ms};
use crate::output::Output;

#[derive(Serialize)]
struct Line {
    position: String,
    op: &'static str,
    keyspace: String,
    #[serde(flatten)]
    bytes: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_unix_ms: Option<u64>,
    /// Whether further lines of the same commit follow, so that `position` has not been reached yet.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    more: bool,
}

/// Writes the operations of `change` that are `wanted`.
pub fn write(change: &Change, wanted: impl Fn(Operation) -> bool, all_hex: bool, output: &mut Output) -> Result<()> {
    // A line is held back until it is known whether it is the last.
    let mut held: Option<Line> = None;
    change.for_each(|operation| {
        if wanted(operation)
            && let Some(earlier) = held.replace(Line::new(change, operation, all_hex))
        {
            return output.json(&Line { more: true, ..earlier });
        }
        Ok(())
    })?;
    held.map_or(Ok(()), |last| output.json(&last))
}

impl Line {
    fn new(change: &Change, operation: Operation, all_hex: bool) -> Self {
        let (op, fields, expires_at) = match operation {
            Operation::Put { key, value, expires_at, .. } => {
                ("put", vec![("key", Some(key)), ("value", Some(value))], expires_at)
            }
            Operation::Delete { key, .. } => ("delete", vec![("key", Some(key))], None),
            Operation::DeleteRange { start, end, .. } => {
                ("delete_range", vec![("start", Some(start)), ("end", end)], None)
            }
            Operation::CreateKeyspace { .. } => ("create_keyspace", Vec::new(), None),
            Operation::DropKeyspace { .. } => ("drop_keyspace", Vec::new(), None),
        };
        let spelled = |(name, bytes): (&str, Option<&[u8]>)| match spell(bytes?, all_hex) {
            (Some(text), _) => Some((name.into(), text.0.into())),
            (None, digits) => Some((format!("{name}_hex"), digits?.0.into())),
        };
        Self {
            position: change.position().to_string(),
            op,
            keyspace: operation.keyspace().into(),
            bytes: fields.into_iter().filter_map(spelled).collect(),
            expires_unix_ms: expires_at.map(unix_ms),
            more: false,
        }
    }
}
