//! Checks the live files against what their commits recorded.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Finding, Repair, first_of};
use crate::error::{Kind, Result};
use crate::format::log::BlockKind;
use crate::format::names::FileKind;
use crate::format::{GroupId, InstantTime};
use crate::services::salvage::{Damage, Harm};
use crate::storage::split;
use crate::table::{BaseFile, DataFile, FileSlice, SliceLogs, Snapshot};
use crate::text::{bytes, count};
use crate::write::Context;

/// A file as a commit recorded it, and the time that places it among its group's slices.
struct Recorded {
    file: DataFile,
    place: InstantTime,
    rows: u64,
}

/// What the commits say that each live slice consists of.
fn recorded_slices(snapshot: &Snapshot) -> Result<BTreeMap<GroupId, Vec<Recorded>>> {
    let table = &snapshot.table;
    let mut writes = table.all_instants()?;
    writes.retain(|instant| instant.is_completed_write() && snapshot.sees(&instant.time));
    let (mut groups, mut replaced) = (BTreeMap::<GroupId, Vec<Recorded>>::new(), Vec::new());
    for instants in writes.chunks(256) {
        for (instant, commit) in instants.iter().zip(table.commits(instants)?) {
            replaced.extend(commit.replaced_groups());
            for (partition, stat) in
                commit.partition_to_write_stats.iter().flat_map(|(name, stats)| stats.iter().map(move |s| (name, s)))
            {
                let Some(mut file) = DataFile::new(partition, split(&stat.path).1, 0) else { continue };
                let is_base = file.parsed.kind == FileKind::Base;
                // Old releases only estimate the bytes that they add to a log.
                let added = if is_base { i64::MAX } else { stat.total_write_bytes };
                file.size = stat.file_size_in_bytes.min(added).max(0) as u64;
                let by_completion = !is_base && table.config.version.has_completion_times();
                let place = if by_completion { instant.completion_or_time() } else { &file.parsed.instant }.clone();
                let files = groups.entry(GroupId::new(partition, &file.parsed.file_id)).or_default();
                files.retain(|earlier| !is_base || earlier.place >= place);
                files.push(Recorded { file, place, rows: stat.num_writes.max(0) as u64 });
            }
        }
    }
    replaced.iter().for_each(|group| drop(groups.remove(group)));
    for files in groups.values_mut() {
        let bases = files.iter().filter(|recorded| recorded.file.parsed.kind == FileKind::Base);
        let newest = bases.map(|recorded| recorded.place.clone()).max();
        files.retain(|recorded| Some(&recorded.place) >= newest.as_ref());
    }
    Ok(groups)
}

/// Live files that have lost committed rows.
pub fn damaged_files(snapshot: &Snapshot) -> Result<Vec<Damage>> {
    Ok(survey(snapshot)?.0)
}

/// Also returns the torn blocks that no commit needs.
fn survey(snapshot: &Snapshot) -> Result<(Vec<Damage>, Vec<String>)> {
    let recorded = recorded_slices(snapshot)?;
    let in_slices = snapshot
        .table
        .storage
        .par_map(&snapshot.slices()?, FileSlice::reading_bytes, |slice| in_slice(snapshot, slice))?;
    let (damaged, torn): (Vec<_>, Vec<_>) = in_slices.into_iter().unzip();
    let mut damaged: BTreeMap<String, Damage> =
        damaged.into_iter().flatten().map(|damage| (damage.file.path.clone(), damage)).collect();
    for (id, files) in &recorded {
        let group = snapshot.group(id)?;
        let slices = group.iter().flat_map(|group| &group.slices).flat_map(FileSlice::files);
        let stored: BTreeMap<&str, u64> = slices
            .chain(group.iter().flat_map(|group| &group.other_files))
            .map(|file| (file.path.as_str(), file.size))
            .collect();
        for Recorded { file, rows, .. } in files {
            // Before version 8 a log grows as later commits append to it.
            let differs = |size: u64| size < file.size || (file.parsed.kind == FileKind::Base && size > file.size);
            let harm = match stored.get(file.path.as_str()) {
                None => Harm::Missing,
                Some(size) if file.size > 0 && differs(*size) => Harm::Resized { found: *size, recorded: file.size },
                Some(_) => {
                    damaged.entry(file.path.clone()).and_modify(|damage| damage.rows += rows);
                    continue;
                }
            };
            damaged.insert(file.path.clone(), Damage { file: file.clone(), harm, rows: *rows });
        }
    }
    Ok((damaged.into_values().collect(), torn.concat()))
}

fn in_slice(snapshot: &Snapshot, slice: &FileSlice) -> Result<(Vec<Damage>, Vec<String>)> {
    let (storage, mut damaged, mut torn) = (&snapshot.table.storage, Vec::new(), Vec::new());
    let mut note = |file: &DataFile, harm| damaged.push(Damage { file: file.clone(), harm, rows: 0 });
    for base in slice
        .base
        .iter()
        .filter(|base| base.path.ends_with(".parquet") || (cfg!(feature = "lance") && base.path.ends_with(".lance")))
    {
        match BaseFile::open(storage, &base.path, base.size) {
            Err(error) if error.kind == Kind::Corrupt => note(base, Harm::Unreadable),
            opened => drop(opened?),
        }
    }
    let logs = match SliceLogs::read(snapshot, &slice.logs) {
        Err(error) if error.kind == Kind::Corrupt => {
            let is_unreadable = |log: &&DataFile| SliceLogs::read(snapshot, std::slice::from_ref(*log)).is_err();
            slice.logs.iter().filter(is_unreadable).for_each(|log| note(log, Harm::Unreadable));
            return Ok((damaged, torn));
        }
        logs => logs?,
    };
    for block in logs.blocks.iter().filter(|log| log.block.kind == BlockKind::Torn) {
        let Some(file) = slice.logs.iter().find(|file| storage.locate(&file.path) == block.file) else { continue };
        match logs.commit_torn_at(snapshot, &slice.logs, block)? {
            Some(commit) => note(file, Harm::Torn(commit)),
            None => torn.push(format!("{} has {} that are no whole block", file.path, bytes(block.block.size_bytes))),
        }
    }
    Ok((damaged, torn))
}

pub fn findings(_: &Context, snapshot: &Arc<Snapshot>) -> Result<Vec<Finding>> {
    let ((damaged, torn), mut findings) = (survey(snapshot)?, Vec::new());
    let check = |damage: &Damage| match damage.harm {
        Harm::Missing => "missing file",
        Harm::Resized { .. } => "wrong size",
        Harm::Unreadable => "damaged file",
        Harm::Torn(_) => "torn log block",
    };
    let mut by_check: BTreeMap<&'static str, Vec<&Damage>> = BTreeMap::new();
    damaged.iter().for_each(|damage| by_check.entry(check(damage)).or_default().push(damage));
    for (check, damaged) in by_check {
        let cause = first_of(damaged.iter().map(|damage| format!("{} {}", damage.file.path, damage.harm)));
        let rows = count(damaged.iter().map(|damage| damage.rows).sum::<u64>(), "committed record");
        let remedy = "restore from a copy if there is one; else write each group anew from what can still be read";
        let cost = format!("readers fail, or get old rows in place of up to {rows}");
        findings.push(Finding::fault(check, cause, cost).repaired(Repair::Salvage, remedy));
    }
    if !torn.is_empty() {
        let finding =
            Finding::advice("torn log block", first_of(torn.iter()), "no commit needs them; readers skip them");
        findings.push(finding.repaired(Repair::Compact, "compact, which leaves them behind"));
    }
    Ok(findings)
}
