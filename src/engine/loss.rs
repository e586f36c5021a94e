//! What a repair reports as lost.

use std::fmt;
use std::path::PathBuf;

use crate::error::Error;

/// Something that a repair could not save. The keys concerned may be missing, or show an older
/// value or one that had been deleted.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Loss {
    /// What was lost.
    pub extent: Lost,
    /// The damage, with its file and offset.
    pub cause: Error,
}

/// The extent of a [`Loss`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Lost {
    /// One table's versions of a range of keys.
    Keys {
        /// The keyspace of these keys; `None` if its name was lost too.
        keyspace: Option<String>,
        /// The first key.
        start: Vec<u8>,
        /// The first key past them; `None` if they reach the end of the keyspace.
        end: Option<Vec<u8>>,
    },
    /// Some keyspaces' names. Their rows are in keyspaces named `recovered-N`.
    KeyspaceNames,
    /// Writes of any keys in this log, from the cause's offset on. Later intact records were saved.
    LogRecords(PathBuf),
    /// A table whose key range is unknown.
    Table(PathBuf),
    /// The manifest, and with it flushed range deletes and drops of keyspaces, and the knowledge
    /// of which files are current.
    Manifest,
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.extent {
            Lost::Keys { keyspace, start, end } => {
                write!(f, "keys from \"{}\" ", start.escape_ascii())?;
                match end {
                    Some(end) => write!(f, "to before \"{}\"", end.escape_ascii())?,
                    None => f.write_str("on")?,
                }
                match keyspace {
                    Some(name) => write!(f, " in keyspace {name:?}")?,
                    None => f.write_str(" in a keyspace whose name is lost")?,
                }
                f.write_str(" may be missing or show older values")
            }
            Lost::KeyspaceNames => f.write_str("keyspaces may have lost their names and be called recovered-N"),
            Lost::LogRecords(_) => {
                f.write_str("log records are lost, so any key may be missing or show an older value")
            }
            Lost::Table(_) => f.write_str("a whole table is lost, so any key may be missing or show an older value"),
            Lost::Manifest => f.write_str(
                "the manifest is lost, so deleted keys and keyspaces may be back and keys may show older values",
            ),
        }?;
        write!(f, " ({})", self.cause)
    }
}
