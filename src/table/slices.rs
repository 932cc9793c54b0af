//! File groups and their slices, from a partition's files and the timeline.

use std::collections::BTreeMap;

use super::{DataFile, Snapshot};
use crate::error::Result;
use crate::format::names::FileKind;
use crate::format::payload::CompactionOperation;
use crate::format::{Action, GroupId, InstantTime};

#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct FileSlice {
    pub group: GroupId,
    /// The base file's instant, the first log's, or a pending compaction's.
    pub instant: InstantTime,
    pub base: Option<DataFile>,
    /// In the order they apply.
    pub logs: Vec<DataFile>,
    /// The slice was opened by a compaction that has not finished.
    pub awaits_compaction: bool,
}

impl FileSlice {
    /// Up to this size, a distant store spends more time on a request than on its bytes.
    pub const SMALL_BYTES: u64 = 16 << 20;

    pub fn files(&self) -> impl Iterator<Item = &DataFile> {
        self.base.iter().chain(&self.logs)
    }

    pub fn size(&self) -> u64 {
        self.files().map(|file| file.size).sum()
    }

    pub fn log_size(&self) -> u64 {
        self.logs.iter().map(|file| file.size).sum()
    }

    /// About what a reader holds: the logs, decoded, and some of the base file.
    pub fn reading_bytes(&self) -> usize {
        (self.log_size() * 4 + self.base.as_ref().map_or(0, |base| base.size.min(Self::SMALL_BYTES))) as usize
    }

    pub fn without_logs(&self) -> Option<Self> {
        self.base.is_some().then(|| Self { logs: Vec::new(), ..self.clone() })
    }
}

#[derive(Debug, Clone)]
pub struct FileGroup {
    pub id: GroupId,
    /// Oldest first.
    pub slices: Vec<FileSlice>,
    pub replaced_by: Option<InstantTime>,
    /// CDC files, and files that this snapshot does not see: uncommitted, later than its cutoff, or from a retried task.
    pub other_files: Vec<DataFile>,
}

impl From<&FileSlice> for CompactionOperation {
    fn from(slice: &FileSlice) -> Self {
        let io_megabytes = slice.size() as f64 * 2.0 / f64::from(1 << 20);
        let metrics = [
            ("TOTAL_LOG_FILES", slice.logs.len() as f64),
            ("TOTAL_LOG_FILES_SIZE", slice.log_size() as f64),
            ("TOTAL_IO_MB", io_megabytes),
        ];
        Self {
            partition_path: slice.group.partition.clone(),
            file_id: slice.group.file_id.clone(),
            base_instant_time: slice.instant.clone(),
            data_file_path: slice.base.as_ref().map(|base| base.name().into()),
            delta_file_paths: slice.logs.iter().map(|log| log.name().into()).collect(),
            metrics: metrics.into_iter().map(|(name, value)| (name.into(), value)).collect(),
            bootstrap_file_path: None,
        }
    }
}

impl FileGroup {
    /// What a compaction at this time merges.
    pub fn live_before(&self, time: &InstantTime) -> Option<FileSlice> {
        let slices = self.slices.iter().filter(|slice| slice.instant < *time).cloned().collect();
        Self { id: self.id.clone(), slices, replaced_by: None, other_files: Vec::new() }.live()
    }

    /// What a reader merges. While a compaction is pending, that is the slice before it and the logs since.
    pub fn live(&self) -> Option<FileSlice> {
        if self.replaced_by.is_some() {
            return None;
        }
        let first = self.slices.iter().rposition(|slice| !slice.awaits_compaction).unwrap_or(0);
        let logs = self.slices[first..].iter().flat_map(|slice| slice.logs.iter().cloned()).collect();
        let live = FileSlice { base: self.slices.get(first)?.base.clone(), logs, ..self.slices.last()?.clone() };
        (live.base.is_some() || !live.logs.is_empty()).then_some(live)
    }
}

pub(super) fn build_groups(snapshot: &Snapshot, partition: &str, mut files: Vec<DataFile>) -> Result<Vec<FileGroup>> {
    files.sort_by(|a, b| {
        let [a, b] = [a, b].map(|DataFile { parsed, .. }| {
            (&parsed.file_id, parsed.kind, &parsed.instant, parsed.log_version, &parsed.token)
        });
        a.cmp(&b)
    });
    let groups = files.chunk_by(|a, b| a.parsed.file_id == b.parsed.file_id);
    groups.map(|files| build_group(snapshot, GroupId::new(partition, &files[0].parsed.file_id), files)).collect()
}

fn build_group(snapshot: &Snapshot, id: GroupId, files: &[DataFile]) -> Result<FileGroup> {
    let table = &snapshot.table;
    let open = |instant: &InstantTime, awaits_compaction| FileSlice {
        group: id.clone(),
        instant: instant.clone(),
        base: None,
        logs: Vec::new(),
        awaits_compaction,
    };
    let mut slices: BTreeMap<InstantTime, FileSlice> = BTreeMap::new();
    if let Some(time) = snapshot.pending_compaction(&id) {
        slices.insert(time.clone(), open(time, true));
    }
    let mut other_files = Vec::new();
    for file in files {
        let named = &file.parsed.instant;
        let names_compaction = || {
            table.timeline.write_at(named).is_some_and(|i| i.action == Action::Compaction) && snapshot.reaches(named)
        };
        match file.parsed.kind {
            FileKind::Base if snapshot.sees(named) => {
                let base = &mut slices.entry(named.clone()).or_insert_with(|| open(named, false)).base;
                // A retried task leaves two files for one instant; the commit names the real one.
                if base.is_none() || is_named_by_commit(snapshot, file)? {
                    other_files.extend(base.replace(file.clone()));
                } else {
                    other_files.push(file.clone());
                }
            }
            FileKind::Log if table.config.version.has_completion_times() && snapshot.sees(named) => {
                let has_later_slice = slices.keys().next_back().is_some_and(|newest| newest > named);
                let owner = match if has_later_slice { completion_of(snapshot, named)? } else { None } {
                    Some(completion) => slices.range(..=completion).next_back(),
                    None => slices.iter().next_back(),
                };
                let key = owner.map_or(named, |(key, _)| key).clone();
                slices.entry(key).or_insert_with(|| open(named, false)).logs.push(file.clone());
            }
            FileKind::Log
                if !table.config.version.has_completion_times() && (snapshot.sees(named) || names_compaction()) =>
            {
                slices
                    .entry(named.clone())
                    .or_insert_with(|| open(named, !snapshot.sees(named)))
                    .logs
                    .push(file.clone());
            }
            _ => other_files.push(file.clone()),
        }
    }
    Ok(FileGroup {
        replaced_by: snapshot.replaced_by(&id).cloned(),
        slices: slices.into_values().collect(),
        other_files,
        id,
    })
}

fn is_named_by_commit(snapshot: &Snapshot, file: &DataFile) -> Result<bool> {
    match snapshot.table.timeline.write_at(&file.parsed.instant) {
        Some(instant) => Ok(snapshot.table.commit(instant)?.stats().any(|stat| stat.path == file.path)),
        None => Ok(true),
    }
}

fn completion_of<'a>(snapshot: &'a Snapshot, time: &InstantTime) -> Result<Option<&'a InstantTime>> {
    if let Some(active) = snapshot.table.timeline.write_at(time) {
        return Ok(Some(active.completion_or_time()));
    }
    Ok(snapshot.table.archived_completions()?.get(time))
}
