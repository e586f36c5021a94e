//! Large values, which live apart from their keys so that they are written once.
//!
//! 1. A write [stages](Staged) its large values, and appends them to the [`ValueLog`] that goes with
//!    the active log. The log, the memtable and later the tables hold a [`Pointer`] in their place.
//! 2. The memtable's flush seals that file with an index of the values that are still live. The
//!    [`SealedFile`] joins the [`ValueSet`] together with the new run.
//! 3. Garbage collection copies the live records of some sealed files into a new one. Its index
//!    leads from each pointer to the new place, so no table changes.
//!
//! Invariants:
//!
//! - A value is durable no later than the log record that points to it.
//! - The set of a view has the value of every live row of that view. An entry that is hidden or has
//!   expired may point to a value that is gone.
//! - Of the files of one set, at most one has values of a given origin.
//!
//! [`Pointer`]: crate::encoding::Pointer

mod file;
mod index;
mod loaded;
mod log;
mod meta;
mod record;
mod salvage;
mod sealed;
mod set;
mod staged;

pub(crate) use file::ValueFile;
pub(crate) use index::{Extent, LiveRecord};
pub(crate) use loaded::LoadedValues;
pub(crate) use log::ValueLog;
pub(crate) use meta::ValueFileMeta;
pub(crate) use salvage::ValueSalvage;
pub(crate) use sealed::SealedFile;
pub(crate) use set::ValueSet;
pub(crate) use staged::{MIN_SEPARATED_BYTES, Staged};
