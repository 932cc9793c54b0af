//! A commit that gives file groups a new base file of their own rows, less some. Repairs use it.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::buffer::BooleanBuffer;

use super::markers::MarkerKind;
use super::{BaseFileWriter, Context, Footprint, Layout, Operation, Transaction, cdc, run_tasks};
use crate::error::Result;
use crate::format::config::key;
use crate::format::names::{base_file_name, log_file_name};
use crate::format::payload::{CommitMetadata, WriteStat};
use crate::format::{Action, GroupId, Instant};
use crate::scan::{Merger, OpenSlice};
use crate::storage::join;
use crate::table::{FileSlice, Snapshot};

/// The newest base file and every log since, which is more than the live slice if that has lost its base file.
fn readable_slice(snapshot: &Snapshot, id: &GroupId) -> Result<Option<FileSlice>> {
    let slices = snapshot.group(id)?.map(|group| group.slices).unwrap_or_default();
    let run = &slices[slices.iter().rposition(|slice| slice.base.is_some()).unwrap_or(0)..];
    let logs = run.iter().flat_map(|slice| slice.logs.iter().cloned()).collect();
    Ok(run.first().zip(run.last()).map(|(first, last)| FileSlice { base: first.base.clone(), logs, ..last.clone() }))
}

/// Each group comes with the numbers of the merged rows to leave out.
pub fn rewrite_groups(
    context: &Context,
    snapshot: &Arc<Snapshot>,
    groups: &[(GroupId, BTreeSet<u64>)],
) -> Result<Instant> {
    let (table, config, schema) = (&snapshot.table, &snapshot.table.config, snapshot.schema()?);
    let layout = Layout::new(context, config, &schema, snapshot.has_operation_column()?)?;
    let (merger, columns) = (Arc::new(Merger::new(config, schema.clone())?), &layout.schema.arrow);
    let action = if config.is_merge_on_read() { Action::DeltaCommit } else { Action::Commit };
    let footprint = Footprint { rewritten: groups.iter().map(|(id, _)| id.clone()).collect(), ..Footprint::default() };
    let work = |transaction: &Transaction| {
        let time = transaction.time();
        let path = |id: &GroupId| {
            join(&id.partition, &base_file_name(&id.file_id, "0-0-0", time, table.config.base_extension()))
        };
        let cdc_path = |id: &GroupId| {
            let name = log_file_name(&id.file_id, time, 1, "0-0-0");
            config.is_set(key::CDC).then(|| join(&id.partition, &format!("{name}.cdc")))
        };
        let mut commit =
            CommitMetadata { operation_type: Operation::Upsert.stored_name().into(), ..Default::default() };
        let files = groups.iter().flat_map(|(id, _)| [Some(path(id)), cdc_path(id)]).flatten();
        transaction.start(&files.map(|path| (path, MarkerKind::Merge)).collect::<Vec<_>>(), &commit)?;
        let rewrite = |_, (id, dropped): &(GroupId, BTreeSet<u64>)| {
            let (path, slice, mut rows) = (path(id), readable_slice(snapshot, id)?, 0);
            let mut writer = BaseFileWriter::create(&layout, &table.storage, &path, &context.job)?;
            if let Some(slice) = &slice {
                let merged =
                    OpenSlice::open(snapshot, slice, &context.job)?.merge(&merger, columns, false, |_| Ok(None))?;
                let kept = BooleanBuffer::collect_bool(merged.rows() as usize, |row| !dropped.contains(&(row as u64)));
                rows = kept.count_set_bits() as u64;
                Arc::new(merged).read_selected(columns, &kept).try_for_each(|batch| writer.append(&batch?))?;
            }
            let mut stat = WriteStat { num_deletes: dropped.len() as i64, ..writer.finish(rows)?.stat(id, &path) };
            if let Some(old) = &slice {
                stat.prev_commit = old.instant.to_string();
                cdc_path(id).map_or(Ok(()), |path| cdc::write(context, snapshot, &schema, old, &mut stat, &path))?;
            }
            Ok(stat)
        };
        run_tasks(context, &snapshot.table.storage, groups, |_| context.memory_bytes / 8, rewrite)?
            .into_iter()
            .for_each(|stat| commit.add(stat));
        Ok((commit, schema.clone()))
    };
    Transaction::run(context, snapshot, (action, Vec::new()), footprint, work).map(|(instant, _)| instant)
}
