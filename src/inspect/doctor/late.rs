//! What late records do: they bring deleted rows back, and Hudi's releases merge them differently.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Schema;
use hashbrown::HashMap;

use super::{Finding, Repair, first_of};
use crate::error::Result;
use crate::format::InstantTime;
use crate::format::merge_rule::MergeRule;
use crate::format::schema::{COMMIT_TIME, text_field};
use crate::scan::{Changes, Merger, OpenSlice, Outcome, Part, union};
use crate::services::salvage::Removal;
use crate::table::{FileSlice, SliceLogs, Snapshot};
use crate::text::count;
use crate::write::{self, Context};

/// A key's latest logged delete.
struct Tombstone {
    instant: InstantTime,
    rank: Vec<u8>,
    /// It beats the rows written up to this time, whatever their ordering values.
    beats_until: InstantTime,
    /// A record for the key follows it. Without one, a row that stands has beaten the delete itself.
    is_followed: bool,
}

/// From every retained slice, since compaction forgets deletes.
fn tombstones(snapshot: &Snapshot, merger: &Merger, partition: &str) -> Result<HashMap<String, Tombstone>> {
    let (schema, mut found) =
        (Changes::schema_for(merger, &Arc::new(Schema::empty()), true), HashMap::<String, Tombstone>::new());
    for slice in snapshot.groups(partition)?.iter().filter(|group| group.replaced_by.is_none()).flat_map(|g| &g.slices)
    {
        for log in SliceLogs::read(snapshot, &slice.logs)?.applying() {
            let part = Part::of_block(merger, log, &schema, true)?;
            let (ranks, instant) = (merger.ranks(&part.ordering)?, log.block.instant().unwrap_or_default());
            for (row, (change, key)) in part.changes.iter().zip(part.keys.iter().flatten()).enumerate() {
                let Some(key) = key else { continue };
                if !change.deletes {
                    found.get_mut(key).into_iter().for_each(|held| held.is_followed |= held.instant <= instant);
                    continue;
                }
                let beats_until = match &slice.base {
                    _ if change.unconditional => instant.clone(),
                    Some(base) if change.tombstone && merger.rule.tombstones_ignore_ordering => {
                        base.parsed.instant.clone()
                    }
                    _ => InstantTime::default(),
                };
                let rank = if change.unconditional { Vec::new() } else { ranks.get(row).into() };
                if found.get(key).is_none_or(|held| held.instant <= instant) {
                    found.insert(
                        key.to_string(),
                        Tombstone { instant: instant.clone(), rank, beats_until, is_followed: false },
                    );
                }
            }
        }
    }
    Ok(found)
}

/// Live rows that predate their key's delete, and those that follow it with a lower ordering value.
fn survey(context: &Context, snapshot: &Arc<Snapshot>) -> Result<[Vec<Removal>; 2]> {
    let config = &snapshot.table.config;
    config.check_readable()?;
    let merger = Arc::new(Merger::new(config, snapshot.schema()?)?);
    if !config.is_merge_on_read() || !config.has_meta_fields || !merger.rule.by_event_time {
        return Ok(Default::default());
    }
    let stamp = [Arc::new(text_field(COMMIT_TIME))];
    let schema = union([&stamp[..], merger.key_schema.fields(), merger.ordering_schema.fields()]);
    let in_partition = |_, partition: &String| {
        let (tombstones, mut found) = (tombstones(snapshot, &merger, partition)?, [Vec::new(), Vec::new()]);
        for slice in snapshot.slices_in(&[partition])?.iter().filter(|_| !tombstones.is_empty()) {
            let merged =
                OpenSlice::open(snapshot, slice, &context.job)?.merge(&merger, &schema, false, |_| Ok(None))?;
            let mut number = 0;
            for batch in Arc::new(merged).read_all(&schema) {
                let batch = batch?;
                let (ranks, keys) = (merger.ranks_of(&batch)?, merger.keys(&batch)?);
                for (row, written) in batch.column(0).as_string_view().iter().enumerate() {
                    let Some(delete) = tombstones.get(keys.value(row)) else { continue };
                    let (rank, removal) = (ranks.get(row), || Removal {
                        group: slice.group.clone(),
                        row: number + row as u64,
                        key: keys.value(row).into(),
                    });
                    let is_beaten = written <= Some(delete.beats_until.as_str()) || *rank <= *delete.rank;
                    match written.cmp(&Some(delete.instant.as_str())) {
                        std::cmp::Ordering::Less if delete.is_followed && is_beaten => found[0].push(removal()),
                        std::cmp::Ordering::Greater if *rank < *delete.rank => found[1].push(removal()),
                        _ => {}
                    }
                }
                number += batch.num_rows() as u64;
            }
        }
        Ok(found)
    };
    let found = write::run_tasks(
        context,
        &snapshot.table.storage,
        snapshot.partitions()?,
        |_| FileSlice::SMALL_BYTES as usize * 4,
        in_partition,
    )?;
    Ok([0, 1].map(|which| found.iter().flat_map(|found| found[which].clone()).collect()))
}

pub fn returned_rows(context: &Context, snapshot: &Arc<Snapshot>) -> Result<Vec<Removal>> {
    survey(context, snapshot).map(|[returned, _]| returned)
}

pub fn returned(context: &Context, snapshot: &Arc<Snapshot>) -> Result<Vec<Finding>> {
    let ([returned, late], mut findings) = (survey(context, snapshot)?, Vec::new());
    let example = |rows: &[Removal]| first_of(rows.iter().map(|row| format!("`{}` in {}", row.key, row.group)));
    if !returned.is_empty() {
        let cause = format!("a late record cancelled a delete, then lost to the deleted row: {}", example(&returned));
        let finding =
            Finding::fault("returned rows", cause, format!("readers get {}", count(returned.len(), "deleted row")));
        findings.push(finding.repaired(Repair::RemoveReturnedRows, "commit the groups anew without those rows"));
    }
    if !late.is_empty() {
        let cause = format!("written after a delete with a greater ordering value: {}", example(&late));
        let cost = format!("readers get {} that may be out of date", count(late.len(), "row"));
        findings
            .push(Finding::advice("late rows", cause, cost).by_hand("DELETE them, unless they were meant to return"));
    }
    Ok(findings)
}

/// Only a table that both releases can open is at risk.
pub fn disagreements(context: &Context, snapshot: &Arc<Snapshot>) -> Result<Vec<Finding>> {
    let (config, mut slices) = (&snapshot.table.config, snapshot.slices()?);
    slices.retain(|slice| !slice.logs.is_empty());
    if config.version.has_completion_times() || slices.is_empty() {
        return Ok(Vec::new());
    }
    let old = Merger::new(config, snapshot.schema()?)?;
    let mut new = old.clone();
    new.rule = MergeRule::as_read(config, false)?;
    let mergers = [old, new].map(Arc::new);
    let differing = |_, slice: &FileSlice| {
        // For each logged key: the base rows that stand, and the records that show.
        let [old, new] = mergers.each_ref().map(|merger| -> Result<BTreeSet<_>> {
            let open = OpenSlice::open(snapshot, slice, &context.job)?;
            let merged = open.merge(merger, &Arc::new(Schema::empty()), true, |_| Ok(None))?;
            let Some((changes, keys)) = merged.changes().and_then(|changes| Some((changes, changes.keys.as_ref()?)))
            else {
                return Ok(BTreeSet::new());
            };
            let hits = merged.hits.iter().filter(|hit| hit.outcome != Outcome::Dropped);
            let shown = hits.map(|hit| (hit.winner, hit.outcome == Outcome::Kept));
            let row = |(winner, is_base): (u32, bool)| {
                let row = changes.winners[winner as usize].row;
                (keys.value(row as usize).to_string(), (!is_base).then_some(row))
            };
            Ok(shown.chain(merged.inserts().into_iter().map(|winner| (winner, false))).map(row).collect())
        });
        let keys: BTreeSet<String> = old?.symmetric_difference(&new?).map(|(key, _)| key.clone()).collect();
        Ok(keys.into_iter().map(|key| format!("`{key}` in {}", slice.group)).collect::<Vec<_>>())
    };
    let keys =
        write::run_tasks(context, &snapshot.table.storage, &slices, write::rewrite_memory_bytes, differing)?.concat();
    let cause = format!("late records or deletes in the logs: {}", first_of(keys.iter()));
    let cost = format!("Hudi 0.15 and 1.2 return different rows for {}", count(keys.len(), "key"));
    let finding = Finding::fault("releases disagree", cause, cost);
    let finding = finding.repaired(Repair::Compact, "compact, after which every release reads what 0.15 does");
    Ok(Vec::from_iter((!keys.is_empty()).then_some(finding)))
}
