//! Writes instants to the archive and takes them off the timeline, for data and metadata tables alike.
//!
//! The archive is written first. Then the pending files go, then the completed ones, oldest first: the other
//! order would make an instant look pending again.

use std::collections::HashSet;

use crate::error::{Result, optional};
use crate::format::archive::{self, ArchivedInstant, LEGACY_PREFIX, Manifest, ManifestEntry, Stored, VERSION_FILE};
use crate::format::{Action, Instant, InstantTime, State};
use crate::storage::{Put, join};
use crate::table::Table;

/// This many history files of one level are merged into one of the next.
const MERGE_FILES: usize = 10;
const MERGED_BYTES_MAX: u64 = 64 << 20;
const MANIFESTS_KEPT: u64 = 3;

/// The completed writes, cleans and rollbacks before a time.
pub fn archivable(table: &Table, before: &InstantTime) -> Vec<Instant> {
    let is_archivable =
        |instant: &&Instant| instant.action.is_write() || matches!(instant.action, Action::Clean | Action::Rollback);
    table
        .timeline
        .iter()
        .filter(|instant| instant.is_completed() && instant.time < *before)
        .filter(is_archivable)
        .cloned()
        .collect()
}

/// The caller holds the lock.
pub fn archive_instants(table: &Table, instants: &[Instant]) -> Result<()> {
    let load = |instant: &Instant| {
        let read = |state| {
            Ok::<_, crate::error::Error>(
                optional(table.storage.read(&table.instant_path(instant, state)))?
                    .filter(|content| !content.is_empty())
                    .map(Stored::Encoded),
            )
        };
        Ok(ArchivedInstant {
            instant: instant.clone(),
            plan: read(State::Requested)?,
            metadata: read(State::Completed)?,
        })
    };
    for batch in instants.chunks(1000) {
        let archived = table.storage.map(batch, load)?;
        if table.config.version.has_completion_times() {
            append_history(table, &archived)?
        } else {
            append_legacy(table, &archived)?
        }
    }
    let paths = |states: &[State]| {
        instants
            .iter()
            .flat_map(|instant| states.iter().map(|state| table.instant_path(instant, *state)))
            .collect::<Vec<_>>()
    };
    table.storage.delete_in_any_order(&paths(&[State::Requested, State::Inflight]))?;
    table.storage.delete_durably(&paths(&[State::Completed]))
}

fn append_legacy(table: &Table, instants: &[ArchivedInstant]) -> Result<()> {
    let folder = &table.config.archive_folder;
    let number = |name: &str| name.strip_prefix(LEGACY_PREFIX)?.split('_').next()?.parse::<u64>().ok();
    let next = 1 + table.storage.list_names(folder)?.iter().filter_map(|entry| number(&entry.name)).max().unwrap_or(0);
    table.storage.put(
        &join(folder, &format!("{LEGACY_PREFIX}{next}_1-0-1")),
        archive::encode_legacy_file(instants)?,
        Put::Create,
    )
}

pub fn append_history(table: &Table, instants: &[ArchivedInstant]) -> Result<()> {
    let (storage, folder) = (&table.storage, &table.config.archive_folder);
    let write = |instants: &[ArchivedInstant], level: u32| {
        let times = || instants.iter().map(|archived| &archived.instant.time);
        let file_name = format!(
            "{}_{}_{level}.parquet",
            times().min().cloned().unwrap_or_default(),
            times().max().cloned().unwrap_or_default()
        );
        let content = archive::encode_history_file(instants)?;
        let file_len = content.len() as u64;
        storage.put(&join(folder, &file_name), content, Put::Replace).map(|()| ManifestEntry { file_name, file_len })
    };
    let (number, Manifest { mut files }) = table.archive_manifest()?;
    // An archival that died after publishing left its instants on the timeline too.
    let known = table.archived_completions()?;
    let fresh: Vec<ArchivedInstant> =
        instants.iter().filter(|archived| !known.contains_key(&archived.instant.time)).cloned().collect();
    if fresh.is_empty() {
        return Ok(());
    }
    let entry = write(&fresh, 0)?;
    files.retain(|file| file.file_name != entry.file_name);
    files.push(entry);
    for level in 0.. {
        let (merged, rest): (Vec<_>, Vec<_>) =
            files.iter().cloned().partition(|file| file.file_name.ends_with(&format!("_{level}.parquet")));
        if merged.len() < MERGE_FILES || merged.iter().map(|file| file.file_len).sum::<u64>() > MERGED_BYTES_MAX {
            break;
        }
        let parts = merged
            .iter()
            .map(|file| archive::decode_history_file(storage.read(&join(folder, &file.file_name))?))
            .collect::<Result<Vec<_>>>()?;
        files = [rest, vec![write(&parts.concat(), level + 1)?]].concat();
    }
    storage.put(
        &join(folder, &format!("manifest_{}", number + 1)),
        serde_json::to_vec(&Manifest { files })?,
        Put::Replace,
    )?;
    storage.put(&join(folder, VERSION_FILE), (number + 1).to_string(), Put::Replace)?;
    drop_unlisted(table, number + 1)
}

/// Keeps the last few manifests and their files, for readers that have just opened one.
fn drop_unlisted(table: &Table, newest: u64) -> Result<()> {
    let (storage, folder, mut kept) = (&table.storage, &table.config.archive_folder, HashSet::new());
    for name in (newest.saturating_sub(MANIFESTS_KEPT - 1)..=newest).map(|number| format!("manifest_{number}")) {
        if let Some(content) = optional(storage.read(&join(folder, &name)))? {
            kept.extend(serde_json::from_slice::<Manifest>(&content)?.files.into_iter().map(|file| file.file_name));
            kept.insert(name);
        }
    }
    let is_stale =
        |name: &String| (name.starts_with("manifest_") || name.ends_with(".parquet")) && !kept.contains(name);
    storage
        .list_names(folder)?
        .into_iter()
        .map(|entry| entry.name)
        .filter(is_stale)
        .try_for_each(|name| storage.delete(&join(folder, &name)))
}
