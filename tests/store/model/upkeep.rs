//! The steps that must change nothing that a reader can see.

use std::mem;

use super::History;
use crate::support::folder;

impl History {
    pub fn flush(&mut self) {
        self.db.flush().unwrap();
    }

    pub fn wait_idle(&mut self) {
        self.db.wait_idle().unwrap();
        self.check_all(&self.db);
    }

    pub fn compact(&mut self) {
        self.db.compact().unwrap();
        assert!(self.db.stats().runs.len() <= 1);
        self.check_all(&self.db);
    }

    pub fn compact_range(&mut self) {
        let (_, keyspace) = self.keyspace();
        keyspace.compact_range(self.choose.range()).unwrap();
        self.check_all(&self.db);
    }

    pub fn checkpoint(&mut self) {
        let parent = folder();
        let target = parent.path().join("copy");
        self.db.checkpoint(&target).unwrap();
        let copy = self.choose.options().open(&target).unwrap();
        self.check_all(&copy);
    }

    pub fn backup(&mut self) {
        let source = if cfg!(target_os = "linux") && self.choose.one_in(2) {
            self.choose.options().read_only(true).open(self.dir.path()).unwrap()
        } else {
            self.db.clone()
        };
        source.backup(&self.backup_dir).unwrap();
        let is_read_only = !self.choose.one_in(4);
        let copy = self.choose.options().read_only(is_read_only).open(&self.backup_dir).unwrap();
        self.check_all(&copy);
        copy.verify().unwrap();
    }

    pub fn refresh_reader(&mut self) {
        let reader = match self.reader.take().filter(|_| !self.choose.one_in(8)) {
            Some((reader, earlier)) => {
                let present = mem::replace(&mut self.models, earlier);
                self.check_all(&reader);
                self.models = present;
                reader.refresh().unwrap();
                reader
            }
            None => self.choose.options().read_only(true).open(self.dir.path()).unwrap(),
        };
        self.check_all(&reader);
        self.reader = Some((reader, self.models.clone()));
    }

    pub fn reopen(&mut self) {
        self.db.verify().unwrap();
        self.db.close().unwrap();
        // Handles that outlive `close` must not disturb the next owner of the folder.
        let stale = (mem::take(&mut self.snapshots), mem::take(&mut self.scans), self.begun.take());
        if self.choose.one_in(3) {
            let reader = self.choose.options().read_only(true).open(self.dir.path()).unwrap();
            self.check_all(&reader);
        }
        self.db = self.choose.options().open(self.dir.path()).unwrap();
        drop(stale);
        if self.choose.one_in(2) {
            self.check_all(&self.db);
        }
    }
}
