//! Carries out a write twice: on the model and on the database.

use std::ops::RangeBounds;
use std::time::{Duration, UNIX_EPOCH};

use super::history::{KEYS, Write};
use super::model::{Bytes, Edit, Model};
use crate::simulation::executor::run;
use crate::simulation::machine::Machine;
use crate::{Batch, Db, Error, ErrorKind, Keyspace, Result, Transaction};

/// What a write tells its caller: which claims won, whether a swap or a drop took place, and for
/// each put and delete of a transaction whether the key existed. A pop tells of each key whether
/// it took that, and `retain` gives one answer for each row that it removed.
/// An update tells whether its key existed, and an increment whether it found a count.
pub(crate) type Answers = Vec<bool>;

impl Write {
    pub(crate) fn apply_to_model(&self, model: &mut Model, now_ms: u64) -> Answers {
        let mut answers = Vec::new();
        match self {
            Self::Single(keyspace, edit) => model.apply(keyspace, edit, now_ms),
            Self::Batch(edits) | Self::AsyncBatch(edits) | Self::Load { rows: edits, commit: true } => {
                edits.iter().for_each(|(keyspace, edit)| model.apply(keyspace, edit, now_ms));
            }
            Self::Load { commit: false, .. } => {}
            Self::Pop { keyspace, is_last } => {
                let keys = model.keys(keyspace, now_ms);
                let popped = if *is_last { keys.last() } else { keys.first() };
                answers.extend(KEYS.iter().map(|key| Some(key) == popped));
                popped.into_iter().for_each(|key| model.apply(keyspace, &Edit::Delete(key.clone()), now_ms));
            }
            Self::Retain(keyspace, range) => {
                for key in model.keys(keyspace, now_ms).into_iter().filter(|key| range.contains(key)) {
                    if model.get(keyspace, &key, now_ms).is_some_and(|value| !has_even_len(value.as_ref())) {
                        model.apply(keyspace, &Edit::Delete(key), now_ms);
                        answers.push(true);
                    }
                }
            }
            Self::Transaction(edits) | Self::LongTransaction(edits) => {
                for (keyspace, edit) in edits {
                    if let Edit::Put { key, .. } | Edit::Delete(key) = edit {
                        answers.push(model.get(keyspace, key, now_ms).is_some());
                    }
                    model.apply(keyspace, edit, now_ms);
                }
            }
            Self::Claim { keyspace, pairs, ttl_ms } => {
                for (key, value) in pairs.iter().cloned() {
                    let wins = model.get(keyspace, &key, now_ms).is_none();
                    if wins {
                        model.apply(keyspace, &Edit::Put { key, value, ttl_ms: *ttl_ms }, now_ms);
                    }
                    answers.push(wins);
                }
            }
            Self::Swap { keyspace, key, expected, new } => {
                let swaps = model.get(keyspace, key, now_ms) == expected.as_ref();
                match (new.clone(), key.clone()) {
                    (Some(value), key) if swaps => model.replace_value(keyspace, &key, value, now_ms),
                    (None, key) if swaps => model.apply(keyspace, &Edit::Delete(key), now_ms),
                    _ => {}
                }
                answers.push(swaps);
            }
            Self::AsyncClaim { keyspace, key, value } => {
                let pairs = vec![(key.clone(), value.clone())];
                return Self::Claim { keyspace: keyspace.clone(), pairs, ttl_ms: None }.apply_to_model(model, now_ms);
            }
            Self::Update { keyspace, key, new, initial_ttl_ms } => {
                let (is_stored, key) = (model.get(keyspace, key, now_ms).is_some(), key.clone());
                match new.clone() {
                    Some(value) if is_stored => model.replace_value(keyspace, &key, value, now_ms),
                    Some(value) => model.apply(keyspace, &Edit::Put { key, value, ttl_ms: *initial_ttl_ms }, now_ms),
                    None => model.apply(keyspace, &Edit::Delete(key), now_ms),
                }
                answers.push(is_stored);
            }
            Self::Increment { keyspace, key, by, initial_ttl_ms } => {
                let parse = |text: &Bytes| str::from_utf8(text.as_ref()).ok()?.parse::<i64>().ok();
                let count = model.get(keyspace, key, now_ms).map_or(Some(0), parse);
                if let Some(count) = count {
                    let new = Some(Bytes((count + by).to_string().as_bytes().into()));
                    Self::Update { keyspace: keyspace.clone(), key: key.clone(), new, initial_ttl_ms: *initial_ttl_ms }
                        .apply_to_model(model, now_ms);
                }
                answers.push(count.is_some());
            }
            Self::CreateKeyspace(name) => model.create_keyspace(name),
            Self::DropKeyspace(name) => answers.push(model.drop_keyspace(name)),
        }
        answers
    }

    pub(crate) fn apply_to_db(&self, db: &Db, machine: &Machine) -> Result<Answers> {
        match self {
            Self::Single(keyspace, edit) => write_one(&existing(db, keyspace)?, edit)?,
            Self::Batch(edits) => db.write(batch_of(db, edits)?)?,
            Self::AsyncBatch(edits) => run(machine, db.write_async(batch_of(db, edits)?))?,
            Self::Transaction(edits) => return db.transaction(|tx| transact(db, tx, edits)),
            Self::LongTransaction(edits) => {
                let tx = db.begin()?;
                let answers = transact(db, &tx, edits)?;
                for _ in 0..2 {
                    db.delete("no such key")?;
                    db.flush()?;
                }
                return tx.commit().map(|()| answers);
            }
            Self::Pop { keyspace, is_last } => {
                let keyspace = existing(db, keyspace)?;
                let row = if *is_last { keyspace.pop_last() } else { keyspace.pop_first() }?;
                return Ok(KEYS.iter().map(|key| row.as_ref().is_some_and(|(popped, _)| popped == key)).collect());
            }
            Self::Retain(keyspace, range) => {
                let removed = existing(db, keyspace)?.retain(range.clone(), |_, value| has_even_len(value))?;
                return Ok(vec![true; removed as usize]);
            }
            Self::Load { rows, commit } => load(db, rows, *commit, machine.now_ms())?,
            Self::Claim { keyspace, pairs, ttl_ms } => {
                let keyspace = existing(db, keyspace)?;
                return match (&pairs[..], ttl_ms.map(Duration::from_millis)) {
                    ([(key, value)], None) => keyspace.put_if_absent(key, value).map(|won| vec![won]),
                    (_, None) => keyspace.put_many_if_absent(pairs.clone()),
                    (_, Some(ttl)) => keyspace.put_many_if_absent_with_ttl(pairs.clone(), ttl),
                };
            }
            Self::Swap { keyspace, key, expected, new } => {
                return Ok(vec![existing(db, keyspace)?.compare_and_swap(key, expected.as_ref(), new.as_ref())?]);
            }
            Self::AsyncClaim { keyspace, key, value } => {
                return Ok(vec![run(machine, existing(db, keyspace)?.put_if_absent_async(key, value))?]);
            }
            Self::Update { keyspace, key, new, initial_ttl_ms } => {
                let (keyspace, mut was_stored) = (existing(db, keyspace)?, false);
                let change = |old: Option<&[u8]>| {
                    was_stored = old.is_some();
                    new.as_ref().map(|new| new.0.to_vec())
                };
                match initial_ttl_ms {
                    None => keyspace.update(key, change),
                    Some(ms) => keyspace.update_with_initial_ttl(key, Duration::from_millis(*ms), change),
                }?;
                return Ok(vec![was_stored]);
            }
            Self::Increment { keyspace, key, by, initial_ttl_ms } => {
                let keyspace = existing(db, keyspace)?;
                let sum = match initial_ttl_ms {
                    None => keyspace.increment(key, *by),
                    Some(ms) => keyspace.increment_with_initial_ttl(key, *by, Duration::from_millis(*ms)),
                };
                return match sum {
                    Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(vec![false]),
                    sum => sum.map(|_| vec![true]),
                };
            }
            Self::CreateKeyspace(name) => drop(db.keyspace(name)?),
            Self::DropKeyspace(name) => return Ok(vec![db.drop_keyspace(name)?]),
        }
        Ok(Vec::new())
    }
}

pub(crate) fn existing(db: &Db, name: &str) -> Result<Keyspace> {
    db.existing_keyspace(name)?.ok_or_else(|| Error::invalid(format!("the keyspace {name} has vanished")))
}

fn write_one(keyspace: &Keyspace, edit: &Edit) -> Result<()> {
    match edit {
        Edit::Put { key, value, ttl_ms: None } => keyspace.put(key, value),
        Edit::Put { key, value, ttl_ms: Some(ms) } => keyspace.put_with_ttl(key, value, Duration::from_millis(*ms)),
        Edit::Delete(key) => keyspace.delete(key),
        Edit::DeleteRange(range) => keyspace.delete_range(range.clone()),
    }
}

fn batch_of(db: &Db, edits: &[(String, Edit)]) -> Result<Batch> {
    let mut batch = Batch::new();
    for (name, edit) in edits {
        let keyspace = &existing(db, name)?;
        match edit {
            Edit::Put { key, value, ttl_ms: None } => batch.put_in(keyspace, key, value),
            Edit::Put { key, value, ttl_ms: Some(ms) } => {
                batch.put_with_ttl_in(keyspace, key, value, Duration::from_millis(*ms));
            }
            Edit::Delete(key) => batch.delete_in(keyspace, key),
            Edit::DeleteRange(range) => batch.delete_range_in(keyspace, range.clone()),
        }
    }
    Ok(batch)
}

fn has_even_len(value: &[u8]) -> bool {
    value.len().is_multiple_of(2)
}

fn transact(db: &Db, tx: &Transaction<'_>, edits: &[(String, Edit)]) -> Result<Answers> {
    let mut answers = Vec::new();
    for (name, edit) in edits {
        let tx = tx.keyspace(&existing(db, name)?)?;
        if let Edit::Put { key, .. } | Edit::Delete(key) = edit {
            answers.push(tx.contains(key)?);
        }
        match edit {
            Edit::Put { key, value, ttl_ms: None } => tx.put(key, value),
            Edit::Put { key, value, ttl_ms: Some(ms) } => tx.put_with_ttl(key, value, Duration::from_millis(*ms)),
            Edit::Delete(key) => tx.delete(key),
            Edit::DeleteRange(range) => tx.delete_range(range.clone()),
        }?;
    }
    Ok(answers)
}

fn load(db: &Db, rows: &[(String, Edit)], commit: bool, now_ms: u64) -> Result<()> {
    let mut loader = db.loader()?;
    for (name, edit) in rows {
        loader.select(name)?;
        match edit {
            Edit::Put { key, value, ttl_ms: None } => loader.put(key, value),
            Edit::Put { key, value, ttl_ms: Some(ms) } => {
                loader.put_expiring(key, value, UNIX_EPOCH + Duration::from_millis(now_ms + ms))
            }
            Edit::Delete(key) => loader.delete(key),
            Edit::DeleteRange(_) => unreachable!("a load deletes no range"),
        }?;
    }
    if commit { loader.commit().map(drop) } else { Ok(()) }
}
