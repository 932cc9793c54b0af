//! Cleaning: deletes the file slices that no retained instant, savepoint or pending instant needs.
//!
//! Order: the plan, inflight, the deletions, the metadata table, completed. An interrupted clean is run again from its plan.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use super::compact::reserved_groups;
use super::{Applied, Forward, Plan, Preview};
use crate::error::{Result, err};
use crate::format::names::{FileKind, PARTITION_METAFILE};
use crate::format::options::{CLEAN_COMMITS, CLEAN_HOURS, CLEAN_POLICY, CLEAN_VERSIONS};
use crate::format::payload::*;
use crate::format::{Action, Instant, InstantTime, State};
use crate::listing::Listing;
use crate::storage::{join, split};
use crate::table::{DataFile, FileGroup, Snapshot, Table};
use crate::text::{bytes, count};
use crate::write::{self, Context, metadata, partitions};

/// What to keep. With both commits and hours, whichever keeps more.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Retention {
    History { commits: Option<usize>, hours: Option<i64> },
    Versions(usize),
}

impl Retention {
    /// Limits that the user gives replace the table's own, rather than adding to them.
    pub fn of(context: &Context, table: &Table) -> Result<Self> {
        let (options, config) = (&context.options, &table.config);
        let is_given = |name| options.get(name).is_some();
        let (commits, hours) =
            (options.value(config, CLEAN_COMMITS)?.unwrap_or(10), options.value(config, CLEAN_HOURS)?.unwrap_or(24));
        let versions = Self::Versions(options.value(config, CLEAN_VERSIONS)?.unwrap_or(3));
        let gives_limit = [CLEAN_COMMITS, CLEAN_HOURS, CLEAN_VERSIONS].into_iter().any(is_given);
        let policy = if gives_limit { options.get(CLEAN_POLICY) } else { options.text(config, CLEAN_POLICY) };
        let retention = match policy.map(str::to_uppercase).as_deref() {
            Some("KEEP_LATEST_COMMITS") => Self::History { commits: Some(commits), hours: None },
            Some("KEEP_LATEST_BY_HOURS") => Self::History { commits: None, hours: Some(hours) },
            Some("KEEP_LATEST_FILE_VERSIONS") => versions,
            Some(other) => {
                return Err(err!(Usage, "{CLEAN_POLICY}={other} is unknown")
                    .hint("use KEEP_LATEST_COMMITS, KEEP_LATEST_BY_HOURS or KEEP_LATEST_FILE_VERSIONS"));
            }
            None if is_given(CLEAN_VERSIONS) => versions,
            None => Self::History {
                commits: (!gives_limit || is_given(CLEAN_COMMITS)).then_some(commits),
                hours: (!gives_limit || is_given(CLEAN_HOURS)).then_some(hours),
            },
        };
        if matches!(
            retention,
            Self::Versions(0) | Self::History { commits: Some(0), .. } | Self::History { hours: Some(..0), .. }
        ) {
            return Err(err!(Usage, "cleaning must keep at least one commit or file version"));
        }
        Ok(retention)
    }

    fn policy_name(self) -> &'static str {
        match self {
            Self::History { commits: Some(_), .. } => "KEEP_LATEST_COMMITS",
            Self::History { .. } => "KEEP_LATEST_BY_HOURS",
            Self::Versions(_) => "KEEP_LATEST_FILE_VERSIONS",
        }
    }

    /// The time from which the table stays readable; `None` if all of its history is kept.
    pub fn boundary(self, context: &Context, table: &Table) -> Result<Option<InstantTime>> {
        let writes: Vec<&Instant> = table.timeline.completed_writes().collect();
        let Some(last) = writes.last() else { return Ok(None) };
        let mut boundary = last.time.clone();
        if let Self::History { commits, hours } = self {
            if let Some(commits) = commits {
                let Some(index) = writes.len().checked_sub(commits) else { return Ok(None) };
                boundary = writes[index].time.clone();
            }
            if let Some(hours) = hours {
                let since = InstantTime::from_millis(
                    write::table_clock_ms(context, table)?.saturating_sub(hours.saturating_mul(3_600_000)),
                );
                boundary = boundary
                    .min(writes.iter().rfind(|write| write.time <= since).map_or(since, |write| write.time.clone()));
            }
        }
        // A pending write or plan may still read, or be rolled back to, the state in which it began.
        let first_pending = table.timeline.pending().find(|instant| instant.action.is_write());
        Ok(match first_pending {
            Some(pending) => {
                writes.iter().rfind(|write| write.time < pending.time).map(|write| boundary.min(write.time.clone()))
            }
            None => Some(boundary),
        })
    }
}

pub struct Cleaning {
    table: Arc<Table>,
    retention: Retention,
    boundary: InstantTime,
    files: Vec<DataFile>,
    /// The first commit that stays readable.
    readable_from: InstantTime,
}

impl Cleaning {
    pub fn plan(context: &Context, snapshot: &Arc<Snapshot>, retention: Retention) -> Result<Option<Self>> {
        let table = &snapshot.table;
        write::check_supported(context, table)?;
        let Some(boundary) = retention.boundary(context, table)? else { return Ok(None) };
        let (reserved, saved) = (reserved_groups(table)?, super::savepoint::saved_files(table)?);
        let has_pending = table.timeline.pending().any(|instant| instant.action.is_write());
        let (mut files, mut readable_from) = (Vec::new(), InstantTime::default());
        for group in snapshot.all_groups()? {
            context.job.check()?;
            let whole: Vec<&InstantTime> =
                group.slices.iter().filter(|slice| !slice.awaits_compaction).map(|slice| &slice.instant).collect();
            let at_boundary = whole.iter().rfind(|instant| ***instant <= boundary).copied();
            let first_kept = match retention {
                Retention::History { .. } => whole.iter().rfind(|instant| ***instant < boundary).copied(),
                Retention::Versions(versions) if has_pending => {
                    whole.iter().rev().take(versions).next_back().copied().min(at_boundary)
                }
                Retention::Versions(versions) => whole.iter().rev().take(versions).next_back().copied(),
            };
            let is_gone = |replaced: &&InstantTime| {
                **replaced < boundary || (matches!(retention, Retention::Versions(_)) && **replaced <= boundary)
            };
            let replaced = group.replaced_by.as_ref().filter(is_gone).filter(|_| !reserved.contains(&group.id));
            // A pending plan reads the slice that was live when it was made, even if a later one has appeared.
            let planned = snapshot
                .pending_compaction(&group.id)
                .and_then(|plan| whole.iter().rfind(|instant| **instant < plan).copied());
            let Some(before) =
                replaced.or(planned.into_iter().chain(first_kept).min().filter(|_| first_kept.is_some()))
            else {
                continue;
            };
            let expired = expired_files(&group, before, &saved);
            if !expired.is_empty() {
                readable_from = readable_from.max(before.clone());
                files.extend(expired);
            }
        }
        Ok((!files.is_empty()).then(|| Self { table: table.clone(), retention, boundary, files, readable_from }))
    }

    pub fn size(&self) -> u64 {
        self.files.iter().map(|file| file.size).sum()
    }

    pub fn files(&self) -> &[DataFile] {
        &self.files
    }

    fn stored_plan(&self) -> CleanerPlan {
        let (table, mut paths) = (&self.table, BTreeMap::<String, Vec<CleanFile>>::new());
        for file in &self.files {
            paths
                .entry(split(&file.path).0.into())
                .or_default()
                .push(CleanFile { file_path: table.storage.locate(&file.path), is_bootstrap_base_file: false });
        }
        let action = if table.config.is_merge_on_read() { Action::DeltaCommit } else { Action::Commit };
        let action = table.timeline.write_at(&self.boundary).map_or(action.name(), Instant::action_name);
        let earliest =
            ActionInstant { timestamp: self.boundary.clone(), action: action.into(), state: "COMPLETED".into() };
        let savepoints: Vec<&str> =
            table.timeline.completed(Action::Savepoint).map(|savepoint| savepoint.time.as_str()).collect();
        CleanerPlan {
            earliest_instant_to_retain: matches!(self.retention, Retention::History { .. }).then_some(earliest),
            last_completed_commit_timestamp: table
                .timeline
                .completed_writes()
                .next_back()
                .map(|last| last.time.clone())
                .unwrap_or_default(),
            policy: self.retention.policy_name().into(),
            file_paths_to_be_deleted_per_partition: paths,
            extra_metadata: (!savepoints.is_empty())
                .then(|| ("savepointed_timestamps".to_string(), savepoints.join(",")))
                .into_iter()
                .collect(),
            ..CleanerPlan::default()
        }
    }
}

/// The files of a group's slices before an instant. A slice stays whole if a savepoint has any of its files.
fn expired_files(group: &FileGroup, before: &InstantTime, saved: &HashSet<String>) -> Vec<DataFile> {
    let slices = group
        .slices
        .iter()
        .filter(|slice| slice.instant < *before && !slice.files().any(|file| saved.contains(&file.path)));
    let mut files: Vec<DataFile> = slices.flat_map(|slice| slice.files().cloned()).collect();
    if !files.is_empty() {
        files.extend(
            group
                .other_files
                .iter()
                .filter(|file| file.parsed.kind == FileKind::Cdc && file.parsed.instant < *before)
                .cloned(),
        );
    }
    files
}

impl Plan for Cleaning {
    fn preview(&self) -> Result<Preview> {
        let first = self.files.iter().map(|file| &file.parsed.instant).min().unwrap_or(&self.readable_from);
        let facts = vec![
            format!("frees {}; deleted files cannot be brought back", bytes(self.size())),
            format!("time travel is lost from {first} until {}, savepoints aside", self.readable_from),
        ];
        let details = Listing::of(&self.files)
            .text("file", |file| &file.path)
            .text("instant", |file| &file.parsed.instant)
            .bytes("bytes", |file| Some(file.size));
        Ok(Preview {
            title: format!("Clean {} of {}", count(self.files.len(), "old file"), self.table.config.name),
            facts,
            details: details.finish(),
        })
    }

    fn apply(&self, context: &Context) -> Result<Applied> {
        let lock = context.lock(&self.table)?;
        let now = self.table.reload()?;
        write::check_no_foreign_work(context, &now, &[])?;
        // New commits only make more files expire. A savepoint or an undo makes old ones needed again.
        let mut news =
            now.timeline.iter().filter(|instant| self.table.timeline.find(&instant.time, instant.action).is_none());
        if let Some(other) = news
            .find(|instant| !instant.action.is_write())
            .or_else(|| now.timeline.pending().find(|instant| instant.action == Action::Clean))
        {
            return Err(err!(
                Conflict,
                "the {} {} has appeared since the plan was made",
                other.action.name(),
                other.time
            ));
        }
        let plan = self.stored_plan();
        let forward = Forward::request(context, &now, Action::Clean, plan.encode()?)?;
        drop(lock);
        context.stop_holding_lock();
        let instant = execute(context, &now, forward, &plan)?;
        Ok(Applied {
            instant: Some(instant),
            summary: format!("cleaned {} ({})", count(self.files.len(), "file"), bytes(self.size())),
        })
    }
}

/// Finishes a pending clean. The caller holds the lock.
pub(super) fn resume(context: &Context, table: &Arc<Table>, instant: &Instant) -> Result<()> {
    let plan: CleanerPlan = table.payload(instant, State::Requested)?;
    let live = Snapshot::latest(table)?;
    let partitions: BTreeSet<&str> = plan.files().map(|(partition, _)| partition).collect();
    let slices = live.slices_in(&partitions.into_iter().collect::<Vec<_>>())?;
    let needed: HashSet<&String> = slices.iter().flat_map(|slice| slice.files()).map(|file| &file.path).collect();
    if let Some(path) = plan.files().map(|(partition, name)| join(partition, name)).find(|path| needed.contains(path)) {
        return Err(err!(
            Blocked,
            "the table has moved past the clean {}: it would delete the live file {path}",
            instant.time
        )
        .hint("move the instant's files out of the timeline folder"));
    }
    execute(context, table, Forward::resume(context, table, instant)?, &plan).map(drop)
}

fn execute(context: &Context, table: &Table, forward: Forward, plan: &CleanerPlan) -> Result<InstantTime> {
    let (time, started_ms) = (forward.instant.time.clone(), context.world.now_ms());
    let mut by_partition: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    plan.files()
        .filter(|(_, name)| DataFile::new("", name, 0).is_some())
        .for_each(|(partition, name)| by_partition.entry(partition).or_default().push(name.into()));
    context.job.start_stage("cleaning", by_partition.len() as u64);
    let delete = || {
        let in_partition = |(partition, names): &(&&str, &Vec<String>)| {
            let paths: Vec<String> = names.iter().map(|name| join(partition, name)).collect();
            table.storage.delete_in_any_order(&paths).inspect(|()| context.job.advance(1))
        };
        table.storage.par_map(&Vec::from_iter(&by_partition), |_| 0, in_partition).map(drop)
    };
    forward.run(context, table, delete, |now, ()| {
        let is_quiet = !now.timeline.pending().any(|instant| instant.action.is_write());
        let remove_if_empty = |partition: &&str| {
            let is_empty = is_quiet
                && !partition.is_empty()
                && now.storage.list_names(partition)?.iter().all(|entry| entry.name.contains(PARTITION_METAFILE));
            if is_empty {
                partitions::remove(now, partition)?;
            }
            Ok(is_empty)
        };
        let removed = now.storage.map(&Vec::from_iter(by_partition.keys().copied()), remove_if_empty)?;
        let mut partition_metadata = BTreeMap::new();
        for ((partition, names), is_partition_deleted) in by_partition.iter().zip(removed) {
            let (partition_path, policy) = (partition.to_string(), plan.policy.clone());
            let cleaned = CleanedPartition {
                partition_path,
                policy,
                delete_path_patterns: names.clone(),
                success_delete_files: names.clone(),
                failed_delete_files: Vec::new(),
                is_partition_deleted,
            };
            partition_metadata.insert(partition.to_string(), cleaned);
        }
        let result = CleanMetadata {
            start_clean_time: time.clone(),
            time_taken_in_millis: context.world.now_ms() - started_ms,
            total_files_deleted: by_partition.values().map(Vec::len).sum::<usize>() as i32,
            earliest_commit_to_retain: plan.earliest_instant_to_retain.clone().unwrap_or_default().timestamp,
            last_completed_commit_timestamp: plan.last_completed_commit_timestamp.clone(),
            partition_metadata,
            extra_metadata: plan.extra_metadata.clone(),
        };
        metadata::commit_clean(context, now, &time, &result)?;
        result.encode()
    })
}
