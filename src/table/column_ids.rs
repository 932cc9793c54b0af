//! Which version of a schema-on-read table's columns each file was written with.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::{Snapshot, Table};
use crate::error::{Result, Within, err};
use crate::format::payload::CommitMetadata;
use crate::format::schema::ids::{HISTORY_FOLDER, HISTORY_SUFFIX, IdSchema, LATEST_SCHEMA_KEY, Renaming};
use crate::format::{Instant, InstantTime};
use crate::storage::{Put, join};

#[derive(Debug)]
pub struct ColumnIds {
    pub current: IdSchema,
    /// The newest history file's content, and its versions.
    pub history: Bytes,
    versions: Vec<IdSchema>,
    /// By the instant that wrote the files.
    renamings: Mutex<HashMap<InstantTime, Option<Arc<Renaming>>>>,
}

impl Snapshot {
    /// `None` for a table whose columns are matched by name.
    pub fn column_ids(&self) -> Result<Option<Arc<ColumnIds>>> {
        if let Some(known) = self.column_ids.get() {
            return known.clone();
        }
        let found = self.load_column_ids();
        self.column_ids.get_or_init(|| found).clone()
    }

    /// Has files read under another snapshot's names, for comparing the two. It must come before any is opened.
    pub fn name_columns_as(&self, other: &Self) {
        let _ = self.column_ids.set(other.column_ids());
    }

    fn ids_in(&self, commit: &Instant) -> Result<Option<IdSchema>> {
        let metadata = self.table.commit(commit)?;
        let text = metadata.extra_metadata.get(LATEST_SCHEMA_KEY).filter(|text| !text.is_empty());
        text.map(|text| IdSchema::parse(text).within(format!("commit {}", commit.time))).transpose()
    }

    fn load_column_ids(&self) -> Result<Option<Arc<ColumnIds>>> {
        let table = &self.table;
        if table.config.is_metadata_table() {
            return Ok(None);
        }
        let committed = |name: &String| {
            let time = InstantTime::parse(name.strip_suffix(HISTORY_SUFFIX)?.split('_').next()?)?;
            table.timeline.is_committed(&time).then_some(time)
        };
        let names = table.storage.list_names(HISTORY_FOLDER)?;
        let Some((_, name)) = names.iter().filter_map(|entry| Some((committed(&entry.name)?, &entry.name))).max()
        else {
            // Columns that cannot be read are reported by whoever needs them.
            return match self
                .schema_commit()
                .ok()
                .flatten()
                .map(|(commit, _)| self.ids_in(&commit))
                .transpose()?
                .flatten()
            {
                Some(_) => {
                    Err(err!(Corrupt, "the columns are matched by id, but {HISTORY_FOLDER} lacks their history")
                        .hint("restore that folder from a copy"))
                }
                None => Ok(None),
            };
        };
        let path = join(HISTORY_FOLDER, name);
        let history = table.storage.read(&path)?;
        let versions = IdSchema::history(&history).within(table.storage.locate(&path))?;
        let Some((commit, _)) = self.schema_commit()? else { return Ok(None) };
        let current = self.ids_in(&commit)?.or_else(|| version_at(&versions, &commit.time).cloned());
        Ok(current.map(|current| Arc::new(ColumnIds { current, history, versions, renamings: Mutex::default() })))
    }

    /// Keeps a commit readable by id. Hudi drops the history files of archived commits, so each commit has a copy.
    pub fn carry_column_ids(&self, now: &Arc<Table>, time: &InstantTime, commit: &mut CommitMetadata) -> Result<()> {
        let Some(ids) = self.column_ids()? else { return Ok(()) };
        commit.extra_metadata.insert(LATEST_SCHEMA_KEY.into(), ids.current.text());
        let completion =
            if self.table.config.version.has_completion_times() { format!("_{time}") } else { String::new() };
        let history = Self::latest(now)?.column_ids()?.unwrap_or(ids).history.clone();
        now.storage.put(&format!("{HISTORY_FOLDER}/{time}{completion}{HISTORY_SUFFIX}"), history, Put::Replace)
    }

    /// For the files of one instant.
    pub(super) fn renaming_at(&self, time: &InstantTime) -> Result<Option<Arc<Renaming>>> {
        let Some(ids) = self.column_ids()? else { return Ok(None) };
        if let Some(known) = ids.renamings.lock().get(time) {
            return Ok(known.clone());
        }
        // A service can run after a later change of the columns, and only its commit tells.
        let stated = match self.table.timeline.write_at(time) {
            Some(commit) if commit.is_completed() => self.ids_in(commit)?,
            Some(_) => return Ok(None),
            None => {
                let archived = self.table.archive()?.iter().map(|archived| &archived.instant);
                let commit = archived.into_iter().find(|instant| instant.time == *time && instant.action.is_write());
                commit.map(|commit| self.ids_in(commit)).transpose()?.flatten()
            }
        };
        let stored = stated.as_ref().or(version_at(&ids.versions, time));
        let renaming = stored.and_then(|stored| stored.renaming_to(&ids.current)).map(Arc::new);
        ids.renamings.lock().insert(time.clone(), renaming.clone());
        Ok(renaming)
    }
}

/// Files from before the first version have its columns, or fewer.
fn version_at<'a>(versions: &'a [IdSchema], time: &InstantTime) -> Option<&'a IdSchema> {
    versions.iter().rfind(|version| version.since() <= *time).or(versions.first())
}
