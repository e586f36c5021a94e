//! The operating system's files and clock.

use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};
use std::{fs, io};

use super::{Access, Env, File, Lock};

pub(crate) struct RealEnv;

impl Env for RealEnv {
    fn create_dir(&self, path: &Path) -> io::Result<()> {
        fs::create_dir(path)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        fs::remove_dir(path)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        // Windows cannot open a folder as a file; NTFS journals its changes in order.
        if cfg!(windows) { Ok(()) } else { fs::File::open(path)?.sync_all() }
    }

    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn File>> {
        let file = fs::File::options()
            .read(true)
            .write(access != Access::Read)
            .create_new(access == Access::Create)
            .open(path)?;
        Ok(Box::new(file))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn hard_link(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::hard_link(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn lock(&self, path: &Path, exclusive: bool) -> io::Result<Lock> {
        let file = fs::File::options().read(true).write(exclusive).create(exclusive).truncate(false).open(path)?;
        if exclusive { file.try_lock() } else { file.try_lock_shared() }?;
        Ok(Box::new(LockedFile(file)))
    }

    fn now_ms(&self) -> u64 {
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
    }

    fn random(&self) -> u64 {
        RandomState::new().hash_one(())
    }
}

struct LockedFile(fs::File);

impl Drop for LockedFile {
    // Closing alone would leave the lock with a child process that is between fork and exec.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

impl File for fs::File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    #[cfg(unix)]
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        std::os::unix::fs::FileExt::read_exact_at(self, buffer, offset)
    }

    #[cfg(unix)]
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        std::os::unix::fs::FileExt::write_all_at(self, bytes, offset)
    }

    #[cfg(windows)]
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        use std::os::windows::fs::FileExt;
        transfer_all(buffer.len(), io::ErrorKind::UnexpectedEof, |done| {
            self.seek_read(&mut buffer[done..], offset + done as u64)
        })
    }

    #[cfg(windows)]
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        use std::os::windows::fs::FileExt;
        transfer_all(bytes.len(), io::ErrorKind::WriteZero, |done| {
            self.seek_write(&bytes[done..], offset + done as u64)
        })
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    #[cfg(target_os = "linux")]
    fn start_writeback(&self, extent: std::ops::Range<u64>) {
        super::writeback::start(self, extent);
    }

    #[cfg(target_os = "linux")]
    fn read_or_announce(&self, buffer: &mut [u8], offset: u64) -> bool {
        use rustix::io::{ReadWriteFlags, preadv2};
        let len = buffer.len();
        let read = preadv2(self, &mut [io::IoSliceMut::new(buffer)], offset, ReadWriteFlags::NOWAIT);
        if read != Ok(len) {
            let _ = rustix::fs::fadvise(self, offset, std::num::NonZero::new(len as u64), rustix::fs::Advice::WillNeed);
        }
        read == Ok(len)
    }
}

#[cfg(windows)]
fn transfer_all(
    len: usize,
    stuck: io::ErrorKind,
    mut transfer: impl FnMut(usize) -> io::Result<usize>,
) -> io::Result<()> {
    let mut done = 0;
    while done < len {
        match transfer(done)? {
            0 => return Err(stuck.into()),
            count => done += count,
        }
    }
    Ok(())
}
