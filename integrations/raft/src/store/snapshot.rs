//! Snapshots, which travel as a database's own files, one chunk at a time.
//!
//! 1. A snapshot is at first only a pinned moment of the database, and costs nothing.
//! 2. The sender makes a checkpoint of it from hard links, and reads that as chunks.
//! 3. The receiver writes the chunks to a transfer folder, and verifies the whole database before openraft sees it.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::sync::Arc;

use bytes::Bytes;
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, VoteOf};
use serde::{Deserialize, Serialize};

use super::folder::{Folder, Transfer, file_names, sync_folder};
use super::{Types, layout};

const CHUNK_BYTES: u64 = 2 << 20;
const MAX_NAME_BYTES: usize = 32;

/// The whole state at one position of the log.
#[derive(Debug)]
pub struct Snapshot {
    pub(super) last_log_id: Option<LogIdOf<Types>>,
    contents: Contents,
}

#[derive(Debug)]
enum Contents {
    Pinned(nopedb::Snapshot, Arc<Folder>),
    Received(Transfer),
}

/// A piece of a snapshot's file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Chunk {
    /// The file's name.
    pub name: String,
    /// Where in the file `data` belongs.
    pub offset: u64,
    /// Up to 2 MiB.
    pub data: Bytes,
}

impl Snapshot {
    pub(super) fn pin(moment: nopedb::Snapshot, folder: Arc<Folder>) -> io::Result<SnapshotOf<Types, Self>> {
        Ok(Self::new(layout::read_meta(&moment)?, Contents::Pinned(moment, folder)))
    }

    fn new(meta: SnapshotMetaOf<Types>, contents: Contents) -> SnapshotOf<Types, Self> {
        openraft::Snapshot { snapshot: Self { last_log_id: meta.last_log_id, contents }, meta }
    }

    /// Prepares the files for sending. It blocks.
    pub fn into_chunks(self) -> io::Result<Outgoing> {
        let transfer = self.into_files()?;
        Ok(Outgoing { names: file_names(&transfer.path())?, open: None, transfer })
    }

    pub(super) fn into_files(self) -> io::Result<Transfer> {
        match self.contents {
            Contents::Received(transfer) => Ok(transfer),
            Contents::Pinned(moment, folder) => {
                let transfer = folder.begin_transfer()?;
                moment.checkpoint(transfer.path())?;
                Ok(transfer)
            }
        }
    }
}

/// A snapshot that is being sent. Its calls block.
#[derive(Debug)]
pub struct Outgoing {
    /// The files that are not yet sent whole. The last is the one in hand.
    names: Vec<String>,
    /// That file, and how much of it has been read.
    open: Option<(File, u64)>,
    transfer: Transfer,
}

impl Outgoing {
    /// `None` after the last one.
    pub fn next_chunk(&mut self) -> io::Result<Option<Chunk>> {
        let Some(name) = self.names.last().cloned() else { return Ok(None) };
        let (file, offset) = match self.open.take() {
            Some(open) => open,
            None => (File::open(self.transfer.path().join(&name))?, 0),
        };
        let mut data = Vec::with_capacity(CHUNK_BYTES as usize);
        if (&file).take(CHUNK_BYTES).read_to_end(&mut data)? as u64 == CHUNK_BYTES {
            self.open = Some((file, offset + CHUNK_BYTES));
        } else {
            self.names.pop();
        }
        Ok(Some(Chunk { name, offset, data: data.into() }))
    }
}

/// A snapshot that is being received; made by [`StateMachine::receive`](super::StateMachine::receive). Its calls
/// block, and dropping it leaves no trace.
#[derive(Debug)]
pub struct Incoming {
    transfer: Transfer,
    folder: Arc<Folder>,
}

impl Incoming {
    pub(super) fn new(folder: Arc<Folder>) -> io::Result<Self> {
        let transfer = folder.begin_transfer()?;
        fs::create_dir(transfer.path())?;
        Ok(Self { transfer, folder })
    }

    /// Stores the next chunk. One that is out of order, or whose name could lead out of the folder, is refused.
    pub fn write(&mut self, Chunk { name, offset, data }: &Chunk) -> io::Result<()> {
        let refuse = |cause: String| Err(io::Error::new(io::ErrorKind::InvalidData, cause));
        let is_plain = name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '.');
        if !is_plain || name.len() > MAX_NAME_BYTES {
            return refuse(format!("a snapshot's file name is up to {MAX_NAME_BYTES} letters, digits and inner dots"));
        }
        let mut file = File::options().append(true).create_new(*offset == 0).open(self.transfer.path().join(name))?;
        let len = file.metadata()?.len();
        if len != *offset {
            return refuse(format!("{name} of a snapshot has {len} bytes, but its next chunk is for offset {offset}"));
        }
        file.write_all(data)?;
        // Gigabytes of unsynced pages would hold up the log's syncs when they were written at last.
        file.sync_data()
    }

    /// Checks every byte, since openraft stops for good if an install fails. The position is read from the files.
    ///
    /// `vote` is the sender's. One that was deposed may have applied its successor's entries, which is refused.
    pub fn finish(self, vote: &VoteOf<Types>) -> io::Result<SnapshotOf<Types, Snapshot>> {
        sync_folder(&self.transfer.path())?;
        let db = self.folder.options.clone().read_only(true).open(self.transfer.path())?;
        db.verify()?;
        let meta = layout::read_meta(&db.snapshot())?;
        db.close()?;
        if !vote.committed || meta.last_log_id.is_none_or(|last| last.leader_id > vote.leader_id) {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "the snapshot is not from the leader that sent it"));
        }
        Ok(Snapshot::new(meta, Contents::Received(self.transfer)))
    }
}
