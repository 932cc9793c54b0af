//! Finds and removes what some instants wrote, for rollback and restore.
//!
//! Files are found by listing, since markers can be missing and stored plans hold another copy's paths.
//! Before version 8 a log is deleted only if nothing else needs it; otherwise a rollback block cancels the blocks.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use crate::error::Result;
use crate::format::log::{BlockKind, read_blocks};
use crate::format::names::FileKind;
use crate::format::payload::*;
use crate::format::{Action, GroupId, Instant, InstantTime, State};
use crate::storage::{Put, split};
use crate::table::{DataFile, Table, list_files, list_partitions};
use crate::write::{Context, markers, metadata};

#[derive(Default)]
pub struct Traces {
    pub deleted: Vec<DataFile>,
    /// Logs that stay, and the instants whose blocks in them must be cancelled.
    pub cancelled: Vec<(DataFile, InstantTime)>,
}

impl Traces {
    pub fn find(table: &Table, targets: &[InstantTime]) -> Result<Self> {
        let (mut touched, mut partitions) =
            (HashSet::new(), list_partitions(&table.storage)?.into_iter().collect::<BTreeSet<_>>());
        let mut knows_groups = true;
        for time in targets {
            let marked = markers::read(table, time)?;
            let files = marked.iter().filter_map(|path| Some((split(path).0, DataFile::new("", split(path).1, 0)?)));
            let mut groups: Vec<GroupId> =
                files.map(|(partition, file)| GroupId::new(partition, &file.parsed.file_id)).collect();
            let completed = table.timeline.write_at(time).filter(|instant| instant.is_completed());
            match completed.and_then(|instant| table.commit(instant).ok()) {
                Some(commit) => groups.extend(commit.written_groups()),
                None => knows_groups &= !groups.is_empty(),
            }
            partitions.extend(groups.iter().map(|group| group.partition.clone()));
            touched.extend(groups);
        }
        let mut planned = HashSet::new();
        for plan in table
            .timeline
            .pending()
            .filter(|instant| instant.action == Action::Compaction && !targets.contains(&instant.time))
        {
            let operations = table.payload::<CompactionPlan>(plan, State::Requested)?.operations;
            planned.extend(
                operations
                    .iter()
                    .flat_map(|operation| &operation.delta_file_paths)
                    .map(|path| split(path).1.to_string()),
            );
        }
        let (mut traces, mut logs) = (Self::default(), Vec::new());
        let partitions = Vec::from_iter(partitions);
        for (partition, files) in
            partitions.iter().zip(table.storage.map(&partitions, |partition| list_files(&table.storage, partition))?)
        {
            for file in files {
                let is_named = targets.contains(&file.parsed.instant);
                if file.parsed.kind != FileKind::Log || table.config.version.has_completion_times() {
                    traces.deleted.extend(is_named.then_some(file));
                } else if is_named || !knows_groups || touched.contains(&GroupId::new(partition, &file.parsed.file_id))
                {
                    logs.push(file);
                }
            }
        }
        let contents = table.storage.par_map(&logs, |log| log.size as usize, |log| writers_of(table, log))?;
        for (log, (written, has_commands)) in logs.into_iter().zip(contents) {
            let is_theirs = !written.is_empty() && written.iter().all(|time| targets.contains(time));
            if is_theirs && !has_commands && !planned.contains(log.name()) {
                traces.deleted.push(log);
            } else {
                traces
                    .cancelled
                    .extend(written.into_iter().filter(|time| targets.contains(time)).map(|time| (log.clone(), time)));
            }
        }
        traces.deleted.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(traces)
    }

    pub fn size(&self) -> u64 {
        self.deleted.iter().map(|file| file.size).sum()
    }

    pub fn requests(&self, table: &Table) -> Vec<RollbackRequest> {
        let request =
            |file: &DataFile| RollbackRequest { partition_path: split(&file.path).0.into(), ..Default::default() };
        let deleted = self.deleted.iter().map(|file| RollbackRequest {
            files_to_be_deleted: vec![table.storage.locate(&file.path)],
            ..request(file)
        });
        let cancelled = self.cancelled.iter().map(|(log, _)| RollbackRequest {
            file_id: log.parsed.file_id.clone(),
            latest_base_instant: log.parsed.instant.clone(),
            log_blocks_to_be_deleted: [(log.name().to_string(), log.size as i64)].into(),
            ..request(log)
        });
        deleted.chain(cancelled).collect()
    }
}

/// The instants that have records in a log, and whether it has commands too.
fn writers_of(table: &Table, log: &DataFile) -> Result<(BTreeSet<InstantTime>, bool)> {
    let blocks = read_blocks(&table.storage.read(&log.path)?).unwrap_or_default();
    let (commands, data): (Vec<_>, Vec<_>) = blocks.iter().partition(|block| block.kind == BlockKind::Command);
    Ok((data.iter().filter_map(|block| block.instant()).collect(), !commands.is_empty()))
}

/// Removes the targets, newest first, as part of the instant `own`. Safe to run again after a crash.
///
/// With `keeps_plan` the target goes back to requested. The caller holds the lock.
pub fn scrub(
    context: &Context,
    table: &Arc<Table>,
    own: &InstantTime,
    targets: &[InstantInfo],
    keeps_plan: bool,
) -> Result<RollbackMetadata> {
    let (storage, started_ms) = (&table.storage, context.world.now_ms());
    let times: Vec<InstantTime> = targets.iter().map(|target| target.commit_time.clone()).collect();
    let instants: Vec<&Instant> = times.iter().filter_map(|time| table.timeline.write_at(time)).collect();
    let traces = Traces::find(table, &times)?;
    for instant in instants.iter().filter(|instant| instant.is_completed()) {
        // Without a pending file the instant would look archived, and so committed, if it were the oldest.
        let inflight = table.instant_path(instant, State::Inflight);
        if !storage.exists(&inflight)? {
            storage.put(&inflight, Vec::new(), Put::Create)?;
        }
        storage.delete_durably(&[table.instant_path(instant, State::Completed)])?;
    }
    storage.delete_in_any_order(&traces.deleted.iter().map(|file| &file.path).collect::<Vec<_>>())?;

    let mut partition_metadata: BTreeMap<String, RolledBackPartition> = BTreeMap::new();
    let mut listed = Vec::new();
    for file in &traces.deleted {
        entry(&mut partition_metadata, file).success_delete_files.push(storage.locate(&file.path));
    }
    for (log, target) in &traces.cancelled {
        let partition = split(&log.path).0;
        let group = GroupId::new(partition, &log.parsed.file_id);
        let (path, size) = crate::write::cancel_blocks(table, &group, &log.parsed.instant, own, target)?;
        let recorded = entry(&mut partition_metadata, log);
        recorded.rollback_log_files.insert(storage.locate(&path), size as i64);
        recorded.log_files_from_failed_commit.insert(log.name().into(), log.size as i64);
        listed.extend(
            list_files(storage, partition)?
                .into_iter()
                .filter(|file| file.parsed.file_id == group.file_id && file.parsed.kind == FileKind::Log),
        );
    }
    metadata::roll_back(context, table, own, &times, &listed)?;

    let states = if keeps_plan { &[State::Inflight][..] } else { &[State::Inflight, State::Requested] };
    for instant in &instants {
        storage.delete_durably(&states.iter().map(|state| table.instant_path(instant, *state)).collect::<Vec<_>>())?;
    }
    for time in &times {
        markers::delete(table, time)?;
        storage.delete(&crate::write::heartbeat_path(time))?;
    }
    Ok(RollbackMetadata {
        start_rollback_time: own.clone(),
        time_taken_in_millis: context.world.now_ms() - started_ms,
        total_files_deleted: traces.deleted.len() as i32,
        commits_rollback: times,
        partition_metadata,
        instants_rollback: targets.to_vec(),
    })
}

fn entry<'a>(
    partitions: &'a mut BTreeMap<String, RolledBackPartition>,
    file: &DataFile,
) -> &'a mut RolledBackPartition {
    let partition = split(&file.path).0;
    partitions
        .entry(partition.into())
        .or_insert_with(|| RolledBackPartition { partition_path: partition.into(), ..Default::default() })
}
