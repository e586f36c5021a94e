//! Repair as users see it: a new database, and the losses by keyspace.

use std::collections::BTreeMap;
use std::path::Path;

use super::Db;
use crate::engine::{Engine, Loss, Lost};
use crate::error::{Error, Result};
use crate::keys::{Direction, KeyRange, KeyspaceId};
use crate::options::Options;
use crate::tree::LiveCursor;

/// The outcome of [`Db::repair`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Repaired {
    /// The keys in the new database.
    pub keys: u64,
    /// What could not be saved. If it is empty, the new database equals the old.
    pub losses: Vec<Loss>,
}

impl Db {
    /// Copies all that can be read of the database in `dir` into a new one in `new_dir`, which must
    /// not exist. Nothing in `dir` is changed, and no writer may have it open. The copy gets the
    /// original's permissions and settings, and cannot be opened until it is whole.
    pub fn repair(dir: impl AsRef<Path>, new_dir: impl AsRef<Path>) -> Result<Repaired> {
        Self::repair_with(Db::options(), dir.as_ref(), new_dir.as_ref())
    }

    pub(crate) fn repair_with(options: Options, dir: &Path, new_dir: &Path) -> Result<Repaired> {
        Engine::repair(options, dir, new_dir, |engine, unread| {
            let db = Self::over(engine);
            let names = db.name_all_keyspaces()?;
            db.compact()?;
            let keys = db.count_all_keys()?;
            db.close()?;
            let lost_keys = unread.ranges.iter().flat_map(|(range, cause)| by_keyspace(range, cause, &names));
            Ok(Repaired { keys, losses: lost_keys.chain(unread.files).collect() })
        })
    }

    fn count_all_keys(&self) -> Result<u64> {
        let mut count = 0;
        for name in self.keyspace_names()? {
            let Some(keyspace) = self.existing_keyspace(&name)? else { continue };
            count += keyspace.len()?;
        }
        Ok(count)
    }

    /// Names each keyspace that has rows and no name, and returns all names by id.
    fn name_all_keyspaces(&self) -> Result<BTreeMap<u64, String>> {
        let (engine, catalog) = (&self.handle.engine, &self.handle.catalog);
        let mut names: BTreeMap<_, _> = catalog
            .all(engine)?
            .iter()
            .filter_map(|info| Some((KeyspaceId::split(info.id.prefix())?.0, info.name.clone())))
            .collect();
        let state = engine.read_state();
        let mut rest =
            KeyRange { start: KeyspaceId::new(KeyspaceId::DEFAULT_ID).prefix().into(), ..KeyRange::everything() };
        loop {
            let cursor = LiveCursor::open(
                engine.context(),
                &state,
                rest.clone(),
                None,
                Direction::Forward,
                engine.clock().now_ms(),
            )?;
            let Some((id, _)) = cursor.entry().and_then(|entry| KeyspaceId::split(entry.key)) else { return Ok(names) };
            if !names.contains_key(&id) {
                let mut name = format!("recovered-{id}");
                while names.values().any(|taken| *taken == name) {
                    name.push('+');
                }
                catalog.adopt(engine, &name, id)?;
                names.insert(id, name);
            }
            let next = KeyspaceId::new(id).starting_with(&[]).end;
            if next <= rest.start {
                return Ok(names);
            }
            rest.start = next;
        }
    }
}

/// The part of a lost range of stored keys that falls in each keyspace.
fn by_keyspace(range: &KeyRange, cause: &Error, names: &BTreeMap<u64, String>) -> Vec<Loss> {
    let first_id = KeyspaceId::split(&range.start).map(|(id, _)| id);
    let ids: std::collections::BTreeSet<_> =
        names.keys().copied().chain([KeyspaceId::CATALOG_ID]).chain(first_id).collect();
    let part = |id: u64| {
        let keyspace = KeyspaceId::new(id);
        let user_key = |stored: &[u8]| stored.strip_prefix(keyspace.prefix()).map(<[u8]>::to_vec);
        let extent = match id {
            KeyspaceId::CATALOG_ID => Lost::KeyspaceNames,
            _ => Lost::Keys {
                keyspace: names.get(&id).cloned(),
                start: user_key(&range.start).unwrap_or_default(),
                end: user_key(&range.end),
            },
        };
        range.overlaps(&keyspace.starting_with(&[])).then(|| Loss { extent, cause: cause.clone() })
    };
    ids.into_iter().filter_map(part).collect()
}
