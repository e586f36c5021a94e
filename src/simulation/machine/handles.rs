//! Open folders and files on the simulated machine.

use std::any::Any;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::range_locks::{Holder, Target};
use super::{Action, Fault, Machine, SECTOR_BYTES, State};
use crate::env::{Access, Dir, DiskSpace, File, FileStatus, Lock};

const EMFILE: i32 = 24;

/// One of the machine's descriptors, taken for as long as this lives.
type Descriptor = Arc<()>;

/// Each open file and folder holds a clone of the one inside, whose count so tells how many there are.
#[derive(Default)]
pub(super) struct Descriptors(Descriptor);

impl Machine {
    fn take_descriptor(&self) -> io::Result<Descriptor> {
        let in_use = Arc::strong_count(&self.descriptors.0) - 1;
        if in_use >= self.state().descriptor_limit {
            return Err(io::Error::from_raw_os_error(EMFILE));
        }
        Ok(self.descriptors.0.clone())
    }
}

impl State {
    fn disk_space(&self) -> Option<DiskSpace> {
        self.capacity.map(|capacity| DiskSpace { capacity, available: capacity.saturating_sub(self.disk.used_bytes()) })
    }

    /// How long file `id` can become.
    fn most_size(&self, id: usize) -> usize {
        self.disk_space().map_or(usize::MAX, |space| self.disk.file(id).size() + space.available as usize)
    }
}

pub(super) fn open_dir(machine: &Machine, path: &Path) -> io::Result<Box<dyn Dir>> {
    let _descriptor = machine.take_descriptor()?;
    let id = machine.call(Action::Inspect, path, |disk| disk.find_folder(path))?;
    Ok(Box::new(OpenDir { machine: machine.clone(), id, path: path.into(), _descriptor }))
}

struct OpenDir {
    machine: Machine,
    id: usize,
    /// The path that it was opened by, which it may have lost since.
    path: PathBuf,
    _descriptor: Descriptor,
}

impl OpenDir {
    fn open_file(&self, id: usize, name: &str, access: Access, _descriptor: Descriptor) -> Box<dyn File> {
        self.open_target(Target::File(id), id, name, access, _descriptor)
    }

    fn open_target(
        &self,
        target: Target,
        id: usize,
        name: &str,
        access: Access,
        _descriptor: Descriptor,
    ) -> Box<dyn File> {
        let (machine, holder) = (self.machine.clone(), Holder::new(target));
        Box::new(OpenFile { machine, id, path: self.path.join(name), access, holder, _descriptor })
    }

    fn find(&self, name: &str) -> io::Result<usize> {
        self.machine.call(Action::Inspect, &self.path.join(name), |disk| disk.find_file(self.id, name))
    }

    fn create_file(&self, name: &str) -> io::Result<usize> {
        self.machine.call(Action::Create, &self.path.join(name), |disk| disk.create_file(self.id, name))
    }
}

impl Dir for OpenDir {
    fn list(&self) -> io::Result<Vec<String>> {
        let _descriptor = self.machine.take_descriptor()?;
        self.machine.call(Action::Inspect, &self.path, |disk| Ok(disk.list(self.id)))
    }

    #[track_caller]
    fn sync(&self) -> io::Result<()> {
        self.machine.call(Action::SyncFolder, &self.path, |disk| {
            disk.sync_folder(self.id);
            Ok(())
        })
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn File>> {
        let descriptor = self.machine.take_descriptor()?;
        Ok(self.open_file(self.find(name)?, name, access, descriptor))
    }

    fn create(&self, name: &str, _mode: u32) -> io::Result<Box<dyn File>> {
        let descriptor = self.machine.take_descriptor()?;
        Ok(self.open_file(self.create_file(name)?, name, Access::ReadWrite, descriptor))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.machine.call(Action::Rename, &self.path.join(to), |disk| disk.rename(self.id, from, to))
    }

    fn hard_link(&self, name: &str, target: &dyn Dir) -> io::Result<()> {
        let target: &Self = (target as &dyn Any).downcast_ref().unwrap();
        self.machine.call(Action::Link, &target.path.join(name), |disk| disk.link(self.id, name, target.id))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.machine.call(Action::Remove, &self.path.join(name), |disk| disk.remove(self.id, name))
    }

    fn status(&self, name: &str) -> io::Result<FileStatus> {
        self.find(name).map(|id| status_of(&self.machine, id))
    }

    fn lock(&self, name: &str, is_exclusive: bool) -> io::Result<Lock> {
        let descriptor = self.machine.take_descriptor()?;
        match self.find(name) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => return Err(cause),
            Err(_) if is_exclusive => drop(self.create_file(name)?),
            _ => {}
        }
        let mut state = self.machine.state();
        let lock = state.locks.entry(self.id).or_default();
        if let Some(unheld) = Arc::get_mut(lock) {
            *unheld = is_exclusive;
        } else if is_exclusive || **lock {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        Ok(Box::new((lock.clone(), descriptor)))
    }

    fn open_for_locks(&self) -> io::Result<Box<dyn File>> {
        Ok(self.open_target(Target::Folder(self.id), self.id, "", Access::Read, self.machine.take_descriptor()?))
    }

    fn find_lock(&self, range: Range<u64>) -> io::Result<Option<Range<u64>>> {
        Ok(self.machine.state().range_locks.find(&Holder::new(Target::Folder(self.id)), range))
    }

    fn copy_permissions(&self, _original: &dyn Dir) -> io::Result<()> {
        Ok(())
    }

    fn disk_space(&self) -> Option<DiskSpace> {
        self.machine.state().disk_space()
    }
}

fn status_of(machine: &Machine, id: usize) -> FileStatus {
    FileStatus { identity: id as u64, mode: 0, size: machine.state().disk.file(id).size() as u64 }
}

struct OpenFile {
    machine: Machine,
    id: usize,
    path: PathBuf,
    access: Access,
    holder: Holder,
    _descriptor: Descriptor,
}

impl OpenFile {
    fn assert_writable(&self) {
        assert_ne!(self.access, Access::Read, "{} was opened for reading", self.path.display());
    }
}

impl File for OpenFile {
    fn status(&self) -> io::Result<FileStatus> {
        self.machine.call(Action::Inspect, &self.path, |_| Ok(())).map(|()| status_of(&self.machine, self.id))
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.machine.call(Action::Read, &self.path, |disk| {
            disk.file(self.id).read(buffer, offset as usize).then_some(()).ok_or(io::ErrorKind::UnexpectedEof.into())
        })
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.assert_writable();
        let offset = offset as usize;
        let is_in_place = offset + bytes.len() <= self.machine.state().disk.file(self.id).size();
        self.machine.call_with_fault(Action::Write, &self.path, is_in_place, |state, fault| {
            let allowed = match fault {
                None | Some(Fault::DoneButFailed) => bytes.len(),
                Some(Fault::Partial | Fault::NoSpace) => {
                    // The kernel copies whole pages, so a write stops within a sector only where it extends the file.
                    let stop = offset + state.rng.usize(..bytes.len().max(1));
                    let within_sector = if stop < state.disk.file(self.id).size() { stop % SECTOR_BYTES } else { 0 };
                    (stop - within_sector).saturating_sub(offset)
                }
                Some(Fault::Refused | Fault::Skipped) => 0,
            };
            let room = state.most_size(self.id).saturating_sub(offset);
            state.disk.file_mut(self.id).write(&bytes[..allowed.min(room)], offset);
            if room < allowed { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
        })
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        self.assert_writable();
        self.machine.call(Action::Resize, &self.path, |disk| {
            disk.file_mut(self.id).set_size(size as usize);
            Ok(())
        })
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        if size as usize > self.machine.state().most_size(self.id) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.set_size(size)
    }

    fn lock_range(&self, range: Range<u64>) -> io::Result<()> {
        let mut state = self.machine.state();
        if !state.has_range_locks {
            return Err(io::ErrorKind::Unsupported.into());
        }
        state.range_locks.lock(&self.holder, range);
        Ok(())
    }

    fn unlock_range(&self, range: Range<u64>) -> io::Result<()> {
        self.machine.state().range_locks.unlock(&self.holder, range);
        Ok(())
    }

    fn find_lock(&self, range: Range<u64>) -> io::Result<Option<Range<u64>>> {
        self.machine.call(Action::Inspect, &self.path, |_| Ok(()))?;
        Ok(self.machine.state().range_locks.find(&self.holder, range))
    }

    #[track_caller]
    fn sync(&self) -> io::Result<()> {
        self.machine.call_with_fault(Action::Sync, &self.path, false, |State { disk, rng, .. }, fault| {
            let file = disk.file_mut(self.id);
            match fault {
                None | Some(Fault::DoneButFailed) => file.sync(),
                Some(Fault::Partial | Fault::NoSpace) => file.fail_sync(&mut || rng.bool()),
                Some(Fault::Refused) => file.fail_sync(&mut || false),
                Some(Fault::Skipped) => {}
            }
            Ok(())
        })
    }
}
