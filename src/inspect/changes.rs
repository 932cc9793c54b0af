//! What changed between two instants, worked out from the file groups that differ. It needs no CDC files.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, StringArray};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use super::Rows;
use crate::error::{Result, err};
use crate::format::{Instant, InstantTime};
use crate::job::Job;
use crate::scan::{RowChanges, Side, diff_slices, flatten};
use crate::table::{Cutoff, FileSlice, Snapshot, Table};

/// The live slices of a partition that the other snapshot does not have as they are.
fn differing(old: &Snapshot, new: &Snapshot, partition: &str) -> Result<[Vec<FileSlice>; 2]> {
    let (before, after) = (old.slices_in(&[partition])?, new.slices_in(&[partition])?);
    // Before version 8 a log's name does not say who wrote it, so equal names may hide different blocks.
    let mut logged = BTreeSet::new();
    if !new.table.config.version.has_completion_times() {
        let instants = new.table.instants_reaching_back_to(
            old.cutoff_time().min(new.cutoff_time()).or(old.cutoff_time()).unwrap_or(&InstantTime::default()),
        )?;
        for instant in instants
            .into_iter()
            .filter(|instant| instant.is_completed_write() && old.sees(&instant.time) != new.sees(&instant.time))
        {
            logged.extend(new.table.commit(instant)?.written_groups().filter(|group| group.partition == partition));
        }
    }
    let only = |own: &[FileSlice], other: &[FileSlice]| {
        let is_same = |slice: &FileSlice| {
            other
                .binary_search_by(|found| found.group.cmp(&slice.group))
                .is_ok_and(|index| other[index].files().eq(slice.files()))
        };
        own.iter().filter(|slice| !is_same(slice) || logged.contains(&slice.group)).cloned().collect()
    };
    Ok([only(&before, &after), only(&after, &before)])
}

/// Rows of `change`, `key`, `partition`, `before` and `after`, a partition at a time. `to` defaults to the latest state.
pub fn diff(table: &Arc<Table>, from: &InstantTime, to: Option<&InstantTime>, job: &Job) -> Result<Rows> {
    table.config.check_readable()?;
    let old = Snapshot::at(table, &Cutoff::Requested(from.clone()))?;
    let new = Snapshot::at(table, &to.cloned().map_or(Cutoff::Latest, Cutoff::Requested))?;
    let (earlier, later) = if to.is_some_and(|to| to < from) { (&new, &old) } else { (&old, &new) };
    earlier.name_columns_as(later);
    let columns = later.schema()?.arrow.clone();
    diff_snapshots(old, new, columns, job)
}

/// As `diff`, with the inserts last, so that a row which changed partition is deleted before it comes again.
pub fn changes_to_apply(old: Arc<Snapshot>, new: Arc<Snapshot>, columns: SchemaRef, job: &Job) -> Result<Rows> {
    if new.partitions()?.len() < 2 {
        return diff_snapshots(old, new, columns, job);
    }
    let pass = |inserts: bool| {
        let (schema, batches) = diff_snapshots(old.clone(), new.clone(), columns.clone(), job)?;
        let keep = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            let kept =
                BooleanArray::from_unary(batch.column(0).as_string::<i32>(), |kind| (kind == "insert") == inserts);
            Ok(filter_record_batch(&batch, &kept)?)
        };
        Ok::<_, crate::error::Error>((schema, batches.map(keep)))
    };
    let ((schema, others), (_, inserts)) = (pass(false)?, pass(true)?);
    Ok((schema, Box::new(others.chain(inserts))))
}

fn diff_snapshots(old: Arc<Snapshot>, new: Arc<Snapshot>, columns: SchemaRef, job: &Job) -> Result<Rows> {
    let text = |name| Field::new(name, DataType::Utf8, true);
    let image = |name| Field::new(name, DataType::Struct(columns.fields().clone()), true);
    let schema = Arc::new(Schema::new(vec![
        text("change"),
        Field::new("key", DataType::Utf8View, true),
        text("partition"),
        image("before"),
        image("after"),
    ]));
    let (output, job, partitions) = (schema.clone(), job.clone(), new.partitions()?.to_vec());
    let in_partition = move |partition: String| {
        let [before, after] = differing(&old, &new, &partition)?;
        let changes = diff_slices(
            Side { snapshot: &old, slices: &before },
            Side { snapshot: &new, slices: &after },
            &columns,
            false,
            &job,
        )?;
        let kinds = StringArray::from_iter_values((0..changes.len()).map(|row| changes.kind(row)));
        let partitions = StringArray::from_iter_values(std::iter::repeat_n(partition, changes.len()));
        let RowChanges { keys, before, after } = changes;
        Ok(RecordBatch::try_new(
            output.clone(),
            vec![Arc::new(kinds), Arc::new(keys), Arc::new(partitions), Arc::new(before), Arc::new(after)],
        )?)
    };
    Ok((schema, Box::new(partitions.into_iter().map(in_partition))))
}

/// Each commit's changes as `op`, `ts_ms`, `before` and `after`, the images as structs.
pub fn cdc_changes(table: &Arc<Table>, since: &InstantTime, until: Option<&InstantTime>, job: &Job) -> Result<Rows> {
    table.config.check_readable()?;
    let (since, until) =
        (table.incremental_bound(since)?, until.map(|until| table.incremental_bound(until)).transpose()?);
    let is_wanted = |instant: &&Instant| {
        instant.is_completed_write()
            && *instant.completion_or_time() > since
            && until.as_ref().is_none_or(|until| instant.completion_or_time() <= until)
    };
    let mut commits: Vec<Instant> =
        table.instants_reaching_back_to(&since)?.into_iter().filter(is_wanted).cloned().collect();
    commits.sort_by(|a, b| a.completion_or_time().cmp(b.completion_or_time()));
    let last = Snapshot::at(table, &until.map_or(Cutoff::Latest, Cutoff::Completed))?;
    let columns = last.schema()?.arrow.clone();
    let image = |name| Field::new(name, DataType::Struct(columns.fields().clone()), true);
    let schema = Arc::new(Schema::new(vec![
        Field::new("op", DataType::Utf8, true),
        Field::new("ts_ms", DataType::Utf8, true),
        image("before"),
        image("after"),
    ]));
    let mut old: Arc<Snapshot> = Snapshot::at(table, &Cutoff::Completed(since))
        .map_err(|error| err!(Invalid, "{error}").hint("begin at that instant or a later one"))?;
    old.name_columns_as(&last);
    let (output, table, job) = (schema.clone(), table.clone(), job.clone());
    let of_commit = move |instant: Instant| {
        let new = Snapshot::at(&table, &Cutoff::Completed(instant.completion_or_time().clone()))?;
        new.name_columns_as(&last);
        let before = std::mem::replace(&mut old, new.clone());
        let batches = commit_changes(&before, &new, &instant, &columns, &output, &job)?;
        Ok(Box::new(batches.into_iter().map(Ok)) as crate::scan::Batches)
    };
    Ok((schema, Box::new(commits.into_iter().map(of_commit).flat_map(flatten))))
}

fn commit_changes(
    old: &Snapshot,
    new: &Snapshot,
    instant: &Instant,
    columns: &SchemaRef,
    output: &SchemaRef,
    job: &Job,
) -> Result<Vec<RecordBatch>> {
    let commit = new.table.commit(instant)?;
    let mut batches = Vec::new();
    // Group by group, as in Hudi: a row that moves, or is overwritten, is a delete and an insert.
    for group in commit
        .replaced_groups()
        .chain(commit.written_groups())
        .filter(|_| !commit.is_service())
        .collect::<BTreeSet<_>>()
    {
        let live =
            |snapshot: &Snapshot| Ok::<_, crate::error::Error>(snapshot.group(&group)?.and_then(|group| group.live()));
        let (before, after) = (live(old)?, live(new)?);
        let changes = diff_slices(
            Side { snapshot: old, slices: before.as_slice() },
            Side { snapshot: new, slices: after.as_slice() },
            columns,
            true,
            job,
        )?;
        let operations: ArrayRef =
            Arc::new(StringArray::from_iter_values((0..changes.len()).map(|row| &changes.kind(row)[..1])));
        let times = Arc::new(StringArray::from_iter_values(std::iter::repeat_n(instant.time.as_str(), changes.len())));
        batches.push(RecordBatch::try_new(
            output.clone(),
            vec![operations, times, Arc::new(changes.before), Arc::new(changes.after)],
        )?);
    }
    Ok(batches)
}
