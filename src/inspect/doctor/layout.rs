//! Checks of what storage holds: logs that wait for compaction, file sizes, unused bytes, and the metadata table.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Schema;

use super::{Finding, Repair, command, first_of};
use crate::error::{Kind, Result};
use crate::format::metadata::FOLDER;
use crate::format::names::FileKind;
use crate::format::options::FILE_BYTES_MAX;
use crate::scan::{Merger, OpenSlice, Outcome};
use crate::services::clean::{Cleaning, Retention};
use crate::services::cluster::is_oversized;
use crate::services::index;
use crate::table::{DataFile, FileSlice, MetadataTable, Snapshot, Table};
use crate::text::{bytes, count};
use crate::write::{self, Context};

/// Fewer small files than this in a partition are the usual remainder of its writes.
const SMALL_FILES_MIN: usize = 4;
const SKEW_MIN: u64 = 10;

/// The bytes of a table's data files.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    pub live: u64,
    /// Kept for time travel, savepoints and pending instants.
    pub retained: u64,
    /// What a clean would free now.
    pub reclaimable: u64,
    pub orphaned: u64,
}

pub fn usage(context: &Context, table: &Arc<Table>) -> Result<Usage> {
    let snapshot = Snapshot::of_storage(table)?;
    let groups = snapshot.all_groups()?;
    let files =
        groups.iter().flat_map(|group| group.slices.iter().flat_map(FileSlice::files).chain(&group.other_files));
    let (all, live) = (size(files), snapshot.slices()?.iter().map(FileSlice::size).sum());
    let (reclaimable, orphaned) = (reclaimable(context, &snapshot)?, size(&orphans(&snapshot)?));
    Ok(Usage { live, retained: all.saturating_sub(live + reclaimable + orphaned), reclaimable, orphaned })
}

fn size<'a>(files: impl IntoIterator<Item = &'a DataFile>) -> u64 {
    files.into_iter().map(|file| file.size).sum()
}

fn reclaimable(context: &Context, snapshot: &Arc<Snapshot>) -> Result<u64> {
    match Cleaning::plan(context, snapshot, Retention::of(context, &snapshot.table)?) {
        Err(error) if error.kind == Kind::Unsupported => Ok(0),
        plan => Ok(plan?.map_or(0, |plan| plan.size())),
    }
}

/// Data files that no instant accounts for, and the spare base files of retried tasks.
pub fn orphans(snapshot: &Snapshot) -> Result<Vec<DataFile>> {
    let mut files: Vec<DataFile> = snapshot.all_groups()?.into_iter().flat_map(|group| group.other_files).collect();
    // Read after the listing, so that it shows every instant that had begun to write by then.
    let now = snapshot.table.reload()?;
    files.retain(|DataFile { parsed, .. }| match snapshot.sees(&parsed.instant) {
        true => parsed.kind == FileKind::Base && now.timeline.write_at(&parsed.instant).is_some(),
        false => now.timeline.write_at(&parsed.instant).is_none() && !now.timeline.is_before_start(&parsed.instant),
    });
    Ok(files)
}

pub fn orphan_files(_: &Context, snapshot: &Arc<Snapshot>) -> Result<Vec<Finding>> {
    let files = orphans(snapshot)?;
    let cause = format!("{} belongs to no commit", first_of(files.iter().map(|file| &file.path)));
    let cost = format!("{} that cleaning never frees; archival can make their rows visible", bytes(size(&files)));
    let finding = Finding::advice("orphan files", cause, cost).repaired(Repair::SetAsideOrphans, "move them aside");
    Ok(Vec::from_iter((!files.is_empty()).then_some(finding)))
}

pub fn metadata_table(context: &Context, snapshot: &Arc<Snapshot>, deep: bool) -> Result<Vec<Finding>> {
    let table = &snapshot.table;
    let found = |finding: Finding| Ok(vec![finding.repaired(Repair::RebuildIndexes, "rebuild it from storage")]);
    let fault = |cause| Finding::fault("metadata table", cause, "engines that trust it miss rows, repeat keys or fail");
    let compared = match MetadataTable::open(table) {
        Ok(None) => return Ok(Vec::new()),
        Ok(Some(stored)) if stored.is_stale => return found(fault("it lacks the table's latest commit".into())),
        Ok(Some(_)) => index::validate(context, table, deep),
        Err(_) if table.storage.list_names(FOLDER)?.is_empty() => {
            let cause = format!("the properties list a metadata table, but {FOLDER} is missing");
            return found(Finding::advice("metadata table", cause, "readers list storage, and lakedeck cannot write"));
        }
        Err(error) => Err(error),
    };
    match compared {
        // A writer that has moved meanwhile explains any difference.
        _ if table.reload()?.timeline != table.timeline => Ok(Vec::new()),
        Err(error) if error.message.contains(FOLDER) => found(fault(error.message)),
        Ok(differences) if differences.num_rows() > 0 => {
            let text = |column: usize, row| differences.column(column).as_string::<i32>().value(row);
            let line = |row| format!("in {}, {} {}", text(0, row), text(1, row), text(2, row));
            found(fault(first_of((0..differences.num_rows()).map(line))))
        }
        compared => compared.map(|_| Vec::new()),
    }
}

pub fn compaction_lag(context: &Context, snapshot: &Arc<Snapshot>) -> Result<Vec<Finding>> {
    let mut slices = snapshot.slices()?;
    slices.retain(|slice| !slice.logs.is_empty());
    if slices.is_empty() {
        return Ok(Vec::new());
    }
    snapshot.table.config.check_readable()?;
    let merger = Arc::new(Merger::new(&snapshot.table.config, snapshot.schema()?)?);
    let lag = |_, slice: &FileSlice| {
        let open = OpenSlice::open(snapshot, slice, &context.job)?;
        let merged = open.merge(&merger, &Arc::new(Schema::empty()), false, |_| Ok(None))?;
        Ok([merged.count(Outcome::Replaced), merged.count(Outcome::Dropped), merged.inserts().len() as u64])
    };
    let lags = write::run_tasks(context, &snapshot.table.storage, &slices, write::rewrite_memory_bytes, lag)?;
    let [stale, deleted, unseen] = [0, 1, 2].map(|which| lags.iter().map(|lag| lag[which]).sum::<u64>());
    let cause = format!(
        "{} ({}) in {} await compaction",
        count(slices.iter().map(|slice| slice.logs.len()).sum::<usize>(), "log file"),
        bytes(slices.iter().map(FileSlice::log_size).sum()),
        count(slices.len(), "file group")
    );
    let cost = format!(
        "read-optimized readers such as Hive see {} stale, still see {} deleted, and miss {}",
        count(stale, "row"),
        crate::text::thousands(deleted),
        crate::text::thousands(unseen)
    );
    Ok(vec![Finding::advice("compaction lag", cause, cost).repaired(Repair::Compact, "compact")])
}

pub fn file_sizes(context: &Context, snapshot: &Arc<Snapshot>) -> Result<Vec<Finding>> {
    let (table, slices, mut findings) = (&snapshot.table, snapshot.slices()?, Vec::new());
    let target = context.options.value(&table.config, FILE_BYTES_MAX)?.unwrap_or(write::DEFAULT_FILE_BYTES_MAX);
    let partitions: Vec<&[FileSlice]> = slices.chunk_by(|a, b| a.group.partition == b.group.partition).collect();
    let clustered = |finding: Finding, slices: &[&FileSlice], remedy: &str| {
        let mut partitions: Vec<String> = slices.iter().map(|slice| slice.group.partition.clone()).collect();
        partitions.dedup();
        finding.repaired(Repair::Cluster(partitions), remedy)
    };
    // Buckets fix the number of file groups.
    if !write::is_bucketed(context, snapshot, &slices) {
        let small_in = |slices: &&'_ [FileSlice]| slices.iter().filter(|slice| slice.size() < target / 8).count();
        let crowded = partitions.iter().filter(|slices| small_in(slices) >= SMALL_FILES_MIN);
        let small: Vec<&FileSlice> = crowded.copied().flatten().filter(|slice| slice.size() < target / 8).collect();
        if !small.is_empty() {
            let cause = format!("{} are under {}", count(small.len(), "file group"), bytes(target / 8));
            let finding = Finding::advice("small files", cause, "every query and key look-up opens each of them");
            findings.push(clustered(finding, &small, "cluster them"));
        }
        let large: Vec<&FileSlice> = slices.iter().filter(|slice| is_oversized(slice, target)).collect();
        if !large.is_empty() {
            let cause = first_of(large.iter().map(|slice| format!("{} holds {}", slice.group, bytes(slice.size()))));
            let finding = Finding::advice("skew", cause, "one task rewrites all of it while the others wait");
            findings.push(clustered(finding, &large, "split it by clustering"));
        }
    }
    let mut sizes: Vec<(u64, &str)> = partitions
        .iter()
        .map(|slices| (slices.iter().map(FileSlice::size).sum(), slices[0].group.partition.as_str()))
        .collect();
    sizes.sort_unstable();
    if let Some(((largest, name), (median, _))) = sizes.last().zip(sizes.get(sizes.len() / 2))
        && *largest > target.max(median * SKEW_MIN)
    {
        let cause = format!("the partition {name} holds {}, and the median one {}", bytes(*largest), bytes(*median));
        let finding = Finding::advice("skew", cause, "partition pruning saves little for the queries that need it");
        findings.push(finding.by_hand("sort it by a column that queries filter on, with lakedeck cluster --sort-by"));
    }
    let reclaimable = reclaimable(context, snapshot)?;
    if reclaimable > 0 {
        let finding =
            Finding::advice("reclaimable", "old file slices are past the retention".into(), bytes(reclaimable));
        findings.push(finding.by_hand(format!("{}, which deletes them for good", command(table, "clean"))));
    }
    Ok(findings)
}
