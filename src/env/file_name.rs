//! The names of a database's files.

use std::fmt;

pub(super) const MAX_FILE_NUMBER: u64 = 1 << 43;

/// Sorted so that a database stays recognizable and locked while its files are removed from the
/// last to the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum FileName {
    /// Marks a checkpoint, a repair or a first backup that has not ended.
    Incomplete,
    Lock,
    /// Marks a manifest with a bulk load that may not be on the device yet.
    Loading,
    Manifest,
    NewManifest,
    /// Disk space that is set aside for deleting on a full disk.
    Reserve,
    /// The list of tables, where it is too long for the manifest itself.
    Journal(u64),
    Log(u64),
    Table(u64),
    /// Large values: those of the log with this number, or ones that have been moved or bulk-loaded.
    Values(u64),
}

impl FileName {
    pub(crate) fn number(self) -> Option<u64> {
        match self {
            Self::Journal(number) | Self::Log(number) | Self::Table(number) | Self::Values(number) => Some(number),
            _ => None,
        }
    }

    /// `None` for a name that nopedb never gives a file.
    pub(crate) fn parse(name: &str) -> Option<Self> {
        let stem = name.split('.').next()?;
        let candidates: &[Self] = match stem.parse() {
            Ok(number) if number < MAX_FILE_NUMBER => {
                &[Self::Table(number), Self::Log(number), Self::Journal(number), Self::Values(number)]
            }
            _ => &[Self::Incomplete, Self::Lock, Self::Loading, Self::Manifest, Self::NewManifest, Self::Reserve],
        };
        candidates.iter().copied().find(|candidate| candidate.to_string() == name)
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Incomplete => f.write_str("INCOMPLETE"),
            Self::Lock => f.write_str("LOCK"),
            Self::Loading => f.write_str("LOADING"),
            Self::Manifest => f.write_str("MANIFEST"),
            Self::NewManifest => f.write_str("MANIFEST.new"),
            Self::Reserve => f.write_str("RESERVE"),
            Self::Journal(number) => write!(f, "{number:06}.journal"),
            Self::Log(number) => write!(f, "{number:06}.log"),
            Self::Table(number) => write!(f, "{number:06}.sst"),
            Self::Values(number) => write!(f, "{number:06}.val"),
        }
    }
}
