//! What each step of a lookup concluded.

use std::fmt;

/// What one memtable or run had to say about a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// The memtable has no version of the key.
    NotInMemtable,
    /// The key lies outside the key range of every table of the run.
    OutOfRange,
    /// The table's filter answered "definitely not", so the table was not read.
    FilterSaidNo,
    /// The filter answered "maybe", and the table turned out to lack the key.
    FalsePositive,
    /// The table has no filter, and turned out to lack the key.
    NotInTable,
    /// The key's value is here.
    Found,
    /// The key was deleted here.
    Deleted,
    /// A range that holds the key was deleted here.
    RangeDeleted,
    /// The key's value is here, and has expired.
    Expired,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::NotInMemtable => "not here",
            Self::OutOfRange => "out of range",
            Self::FilterSaidNo => "filter said no",
            Self::FalsePositive => "false positive",
            Self::NotInTable => "not here (no filter)",
            Self::Found => "found",
            Self::Deleted => "deleted",
            Self::RangeDeleted => "deleted with a range",
            Self::Expired => "expired",
        })
    }
}
