//! What a loaded database must hold, and so what each read must answer.

use crate::data::{Data, LANES};
use crate::digest;

pub struct Model<'a> {
    pub data: &'a Data,
    /// The version of each id, where 0 is "as loaded". Empty until the first write.
    versions: Vec<u8>,
    key: Vec<u8>,
    value: Vec<u8>,
}

impl<'a> Model<'a> {
    pub fn new(data: &'a Data) -> Self {
        Self { data, versions: Vec::new(), key: Vec::new(), value: Vec::new() }
    }

    pub fn version(&self, id: u64) -> Option<u8> {
        let version = self.versions.get(id as usize).copied().unwrap_or(0);
        (version > 0 || id.is_multiple_of(LANES)).then_some(version)
    }

    /// Notes a write, and returns the version to write.
    pub fn write(&mut self, id: u64) -> u8 {
        self.versions.resize(self.data.ids() as usize, 0);
        let version = &mut self.versions[id as usize];
        *version = *version % u8::MAX + 1;
        *version
    }

    pub fn get(&mut self, id: u64) -> u64 {
        self.version(id).map_or(digest::ABSENT, |version| self.value_digest(id, version))
    }

    pub fn value_digest(&mut self, id: u64, version: u8) -> u64 {
        self.value.clear();
        self.data.push_value(id, version, &mut self.value);
        digest::of(&self.value)
    }

    /// The digest of the first `limit` stored rows among `ids`.
    pub fn scan(&mut self, ids: impl Iterator<Item = u64>, limit: usize) -> u64 {
        let mut rows = 0;
        let mut left = limit;
        for id in ids {
            let Some(version) = self.version(id) else { continue };
            self.key.clear();
            self.value.clear();
            self.data.push_key(id, &mut self.key);
            self.data.push_value(id, version, &mut self.value);
            rows = digest::then_row(rows, &self.key, &self.value);
            left -= 1;
            if left == 0 {
                break;
            }
        }
        rows
    }

    pub fn full_scan(&mut self) -> u64 {
        self.scan(0..self.data.ids(), usize::MAX)
    }
}
