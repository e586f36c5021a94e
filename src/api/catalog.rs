//! The keyspaces' names and ids. They are rows of a keyspace of their own, so creating or dropping
//! one is an ordinary atomic write.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::queue_end::QueueEnd;
use super::reads::Reads;
use crate::encoding::Entries;
use crate::engine::Engine;
use crate::error::{Error, ErrorKind, Result};
use crate::keys::KeyspaceId;
use crate::options::Durability;
use crate::threads::Mutex;
use crate::tree::{ReadState, read_catalog};

const DEFAULT_NAME: &str = KeyspaceId::DEFAULT_NAME;
const MAX_NAME_BYTES: usize = 255;

/// One keyspace. A name that is dropped and created again is another one.
pub(super) struct KeyspaceInfo {
    pub(super) id: KeyspaceId,
    pub(super) name: String,
    /// For pops, by their direction.
    pub(super) ends: [Mutex<QueueEnd>; 2],
    is_dropped: AtomicBool,
    /// False while only a bulk load in progress knows of it.
    is_saved: AtomicBool,
    /// All keyspaces of one open database share this allocation, and its address identifies them as such.
    owner: Arc<()>,
}

impl KeyspaceInfo {
    fn new(name: &str, id: u64, is_saved: bool, owner: Arc<()>) -> Arc<Self> {
        Arc::new(Self {
            id: KeyspaceId::new(id),
            name: name.into(),
            ends: Default::default(),
            is_dropped: false.into(),
            is_saved: is_saved.into(),
            owner,
        })
    }

    /// Fails if the keyspace has been dropped.
    #[inline(always)]
    pub(super) fn check(&self) -> Result<()> {
        if self.is_dropped.load(Ordering::Relaxed) {
            return Err(Error::invalid(format!("keyspace {:?} has been dropped", self.name)));
        }
        Ok(())
    }

    pub(super) fn is_saved(&self) -> bool {
        self.is_saved.load(Ordering::Acquire)
    }

    /// Call once its row of the catalog is committed.
    pub(super) fn note_saved(&self) {
        self.is_saved.store(true, Ordering::Release);
    }

    /// Whether `state` has a keyspace of this name and id.
    pub(super) fn is_listed_in(&self, engine: &Engine, state: &ReadState) -> Result<bool> {
        if self.name == DEFAULT_NAME {
            return Ok(true);
        }
        let catalog = KeyspaceId::new(KeyspaceId::CATALOG_ID);
        let id = Reads::new(engine, &catalog, state.borrowed()).get(self.name.as_bytes(), true)?;
        Ok(id.is_some_and(|id| *id == *self.id.prefix()))
    }

    /// Adds the row that records this keyspace.
    pub(super) fn add_catalog_row(&self, entries: &mut Entries) -> Result<()> {
        entries.put(KeyspaceId::new(KeyspaceId::CATALOG_ID).prefix(), self.name.as_bytes(), self.id.prefix(), None)
    }
}

pub(super) struct Catalog {
    pub(super) default: Arc<KeyspaceInfo>,
    /// The listing is read from the tree at its first use.
    listing: Mutex<Option<Listing>>,
}

struct Listing {
    by_name: BTreeMap<String, Arc<KeyspaceInfo>>,
    /// After a reopen this may be a dropped keyspace's id, whose rows are all deleted.
    next_id: u64,
    /// Whether a refresh may have brought keyspaces that are not listed yet.
    is_stale: bool,
}

impl Catalog {
    pub(super) fn new() -> Self {
        Self {
            default: KeyspaceInfo::new(DEFAULT_NAME, KeyspaceId::DEFAULT_ID, true, Arc::new(())),
            listing: Mutex::default(),
        }
    }

    pub(super) fn owns(&self, keyspace: &KeyspaceInfo) -> bool {
        Arc::ptr_eq(&keyspace.owner, &self.default.owner)
    }

    /// The keyspaces that exist, in the order of their names.
    pub(super) fn all(&self, engine: &Engine) -> Result<Vec<Arc<KeyspaceInfo>>> {
        self.with_listing(engine, |listing| {
            Ok(listing.by_name.values().filter(|keyspace| keyspace.is_saved()).cloned().collect())
        })
    }

    pub(super) fn find(&self, engine: &Engine, name: &str) -> Result<Option<Arc<KeyspaceInfo>>> {
        self.with_listing(engine, |listing| {
            Ok(listing.by_name.get(name).filter(|keyspace| keyspace.is_saved()).cloned())
        })
    }

    /// The keyspace of this name, with an id but not yet saved if it is new.
    pub(super) fn reserve(&self, engine: &Engine, name: &str) -> Result<Arc<KeyspaceInfo>> {
        self.with_listing(engine, |listing| self.reserve_in(listing, name))
    }

    pub(super) fn find_or_create(
        &self,
        engine: &Engine,
        name: &str,
        durability: Durability,
    ) -> Result<Arc<KeyspaceInfo>> {
        self.with_listing(engine, |listing| {
            let keyspace = self.reserve_in(listing, name)?;
            if !keyspace.is_saved() {
                let mut entries = Entries::default();
                keyspace.add_catalog_row(&mut entries)?;
                engine.write(&entries, durability, || Ok(())).map_err(|error| match error.kind() {
                    ErrorKind::ReadOnly => Error::about(
                        ErrorKind::ReadOnly,
                        engine.path(),
                        format!("there is no keyspace {name:?}, and the database is open read-only"),
                    ),
                    _ => error,
                })?;
                keyspace.note_saved();
            }
            Ok(keyspace)
        })
    }

    /// Records a keyspace whose rows exist and whose name does not. No handle to a keyspace may exist yet.
    pub(super) fn adopt(&self, engine: &Engine, name: &str, id: u64) -> Result<()> {
        let mut entries = Entries::default();
        KeyspaceInfo::new(name, id, true, self.default.owner.clone()).add_catalog_row(&mut entries)?;
        *self.listing.lock() = None;
        engine.write(&entries, engine.default_durability(), || Ok(()))
    }

    pub(super) fn remove(&self, engine: &Engine, name: &str, durability: Durability) -> Result<bool> {
        if name == DEFAULT_NAME {
            return Err(Error::invalid("the default keyspace cannot be dropped; delete_range empties it"));
        }
        engine.check_writable()?;
        self.with_listing(engine, |listing| {
            let Some(keyspace) = listing.by_name.get(name).filter(|keyspace| keyspace.is_saved()) else {
                return Ok(false);
            };
            let mut entries = Entries::default();
            let rows = keyspace.id.starting_with(&[]);
            entries.delete(KeyspaceId::new(KeyspaceId::CATALOG_ID).prefix(), name.as_bytes())?;
            rows.delete(&mut entries)?;
            // The flag is set while no other thread can write, so no write to the keyspace can follow the delete.
            let written = engine.write(&entries, durability, || {
                keyspace.is_dropped.store(true, Ordering::Relaxed);
                Ok(())
            });
            written.inspect_err(|_| keyspace.is_dropped.store(false, Ordering::Relaxed))?;
            Ok(listing.by_name.remove(name).is_some())
        })
    }

    /// Refreshes a read-only handle. A keyspace that the writer has dropped fails before the new state
    /// shows, because its id may belong to another by now.
    pub(super) fn refresh(&self, engine: &Engine) -> Result<()> {
        engine.check_open()?;
        let mut listing = self.listing.lock();
        engine.refresh(|state| {
            let Some(listing) = &mut *listing else { return Ok(()) };
            listing.is_stale = true;
            // A scan of the catalog would sort the memtable, so only those with handles are looked up.
            listing.by_name.retain(|_, keyspace| keyspace.is_saved() && Arc::strong_count(keyspace) > 1);
            listing.by_name.remove(DEFAULT_NAME);
            let mut dropped = Vec::new();
            for (name, keyspace) in &listing.by_name {
                if !keyspace.is_listed_in(engine, state)? {
                    dropped.push(name.clone());
                }
            }
            for keyspace in dropped.iter().filter_map(|name| listing.by_name.remove(name)) {
                keyspace.is_dropped.store(true, Ordering::Relaxed);
            }
            Ok(())
        })
    }

    fn reserve_in(&self, listing: &mut Listing, name: &str) -> Result<Arc<KeyspaceInfo>> {
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            return Err(Error::invalid(format!(
                "a keyspace's name must be 1 to {MAX_NAME_BYTES} bytes long, not {}",
                name.len()
            )));
        }
        let create = || {
            listing.next_id += 1;
            KeyspaceInfo::new(name, listing.next_id - 1, false, self.default.owner.clone())
        };
        Ok(listing.by_name.entry(name.into()).or_insert_with(create).clone())
    }

    fn with_listing<T>(&self, engine: &Engine, work: impl FnOnce(&mut Listing) -> Result<T>) -> Result<T> {
        engine.check_open()?;
        match &mut *self.listing.lock() {
            Some(listing) if !listing.is_stale => work(listing),
            other => work(other.insert(self.read_listing(engine, other.as_ref())?)),
        }
    }

    /// The keyspaces of `earlier` that still exist stay the same objects, which their handles share.
    fn read_listing(&self, engine: &Engine, earlier: Option<&Listing>) -> Result<Listing> {
        let mut listing = Listing {
            by_name: [(DEFAULT_NAME.into(), self.default.clone())].into(),
            next_id: KeyspaceId::DEFAULT_ID + 1,
            is_stale: false,
        };
        for (name, id) in read_catalog(engine.context(), &engine.read_state())? {
            let known = earlier.and_then(|earlier| earlier.by_name.get(&name).cloned());
            let keyspace = known.unwrap_or_else(|| KeyspaceInfo::new(&name, id, true, self.default.owner.clone()));
            listing.by_name.insert(name, keyspace);
            listing.next_id = listing.next_id.max(id + 1);
        }
        Ok(listing)
    }
}

/// The keyspaces that some writes go to, which must all still exist when they commit.
#[derive(Clone, Default)]
pub(super) struct Targets(BTreeMap<usize, Arc<KeyspaceInfo>>);

impl Targets {
    /// Returns whether the keyspace was not among the targets yet.
    pub(super) fn add(&mut self, keyspace: &Arc<KeyspaceInfo>) -> bool {
        let identity = Arc::as_ptr(keyspace).addr();
        !self.0.contains_key(&identity) && self.0.insert(identity, keyspace.clone()).is_none()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &KeyspaceInfo> {
        self.0.values().map(|keyspace| &**keyspace)
    }
}
