//! What changed between two instants, worked out from the file groups that differ. It needs no CDC files.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, StringArray};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use super::Rows;
use crate::error::{Result, err};
use crate::format::{GroupId, Instant, InstantTime};
use crate::job::Job;
use crate::scan::{Batches, RowChanges, Side, diff_slices, flatten};
use crate::table::{Cutoff, FileGroup, FileSlice, Snapshot, Table};

/// The groups whose logs may differ though their names are equal, as before version 8 a name does not say who wrote.
fn logged_between(old: &Snapshot, new: &Snapshot) -> Result<BTreeSet<GroupId>> {
    if new.table.config.version.has_completion_times() {
        return Ok(BTreeSet::new());
    }
    let earlier = old.cutoff_time().min(new.cutoff_time()).or(old.cutoff_time());
    let mut commits = new.table.instants_reaching_back_to(earlier.unwrap_or(&InstantTime::default()))?;
    commits.retain(|instant| instant.is_completed_write() && old.sees(&instant.time) != new.sees(&instant.time));
    let mut logged = BTreeSet::new();
    for some in commits.chunks(256) {
        logged.extend(new.table.commits(some)?.iter().flat_map(|commit| commit.written_groups()));
    }
    Ok(logged)
}

/// The live slices of a partition that the other snapshot does not have as they are.
fn differing(old: &[FileGroup], new: &[FileGroup], logged: &BTreeSet<GroupId>) -> [Vec<FileSlice>; 2] {
    let [before, after] = [old, new].map(|groups| groups.iter().filter_map(FileGroup::live).collect::<Vec<_>>());
    let only = |own: &[FileSlice], other: &[FileSlice]| {
        let is_same = |slice: &FileSlice| {
            other
                .binary_search_by(|found| found.group.cmp(&slice.group))
                .is_ok_and(|index| other[index].files().eq(slice.files()))
        };
        own.iter().filter(|slice| !is_same(slice) || logged.contains(&slice.group)).cloned().collect()
    };
    [only(&before, &after), only(&after, &before)]
}

/// Rows of `change`, `key`, `partition`, `before` and `after`, a partition at a time. `to` defaults to the latest state.
pub fn diff(table: &Arc<Table>, from: &InstantTime, to: Option<&InstantTime>, job: &Job) -> Result<Rows> {
    table.config.check_readable()?;
    let old = Snapshot::at(table, &Cutoff::Requested(from.clone()))?;
    let new = Snapshot::at(table, &to.cloned().map_or(Cutoff::Latest, Cutoff::Requested))?;
    let (earlier, later) = if to.is_some_and(|to| to < from) { (&new, &old) } else { (&old, &new) };
    earlier.name_columns_as(later);
    let columns = later.schema()?.arrow.clone();
    let (comparison, partitions) = Comparison::of(old, new, columns, job)?;
    Ok((comparison.schema.clone(), comparison.of_each(partitions)))
}

/// As `diff`, with the inserts last, so that a row which changed partition is deleted before it comes again.
pub fn changes_to_apply(old: Arc<Snapshot>, new: Arc<Snapshot>, columns: SchemaRef, job: &Job) -> Result<Rows> {
    let (comparison, partitions) = Comparison::of(old, new, columns, job)?;
    let (had_rows, were_empty): (Vec<_>, Vec<_>) =
        partitions.into_iter().partition(|(_, [before, _])| !before.is_empty());
    let schema = comparison.schema.clone();
    let only = |inserts: bool, batch: &RecordBatch| {
        let kept = BooleanArray::from_unary(batch.column(0).as_string::<i32>(), |kind| (kind == "insert") == inserts);
        Ok(filter_record_batch(batch, &kept)?)
    };
    // Inserts are worked out a second time, since holding them back could take the memory of the whole table.
    let (later, due) = std::sync::mpsc::channel();
    let others = comparison.clone().of_each(had_rows.clone()).zip(had_rows).map(move |(batch, partition)| {
        let (batch, all) = batch.and_then(|batch| Ok((only(false, &batch)?, batch.num_rows())))?;
        let _ = (batch.num_rows() < all).then(|| later.send(partition));
        Ok(batch)
    });
    let inserts = std::iter::once_with(move || comparison.of_each(due.try_iter().chain(were_empty).collect()));
    Ok((schema, Box::new(others.chain(inserts.flatten().map(move |batch| only(true, &batch?))))))
}

/// A partition, and the slices that only the old and only the new snapshot has.
type Differing = (String, [Vec<FileSlice>; 2]);

struct Comparison {
    old: Arc<Snapshot>,
    new: Arc<Snapshot>,
    columns: SchemaRef,
    schema: SchemaRef,
    job: Job,
}

impl Comparison {
    fn of(
        old: Arc<Snapshot>,
        new: Arc<Snapshot>,
        columns: SchemaRef,
        job: &Job,
    ) -> Result<(Arc<Self>, Vec<Differing>)> {
        let text = |name| Field::new(name, DataType::Utf8, true);
        let image = |name| Field::new(name, DataType::Struct(columns.fields().clone()), true);
        let key = Field::new("key", DataType::Utf8View, true);
        let schema =
            Arc::new(Schema::new(vec![text("change"), key, text("partition"), image("before"), image("after")]));
        let (partitions, logged) = (new.partitions()?, logged_between(&old, &new)?);
        let (before, after) = (old.groups_in(partitions)?, new.groups_in(partitions)?);
        let differing = partitions
            .iter()
            .zip(before.iter().zip(&after))
            .map(|(partition, (before, after))| (partition.clone(), differing(before, after, &logged)));
        let differing = differing.filter(|(_, sides)| sides.iter().any(|slices| !slices.is_empty())).collect();
        Ok((Arc::new(Self { old, new, columns, schema, job: job.clone() }), differing))
    }

    /// A batch for each partition.
    fn of_each(self: Arc<Self>, mut partitions: Vec<Differing>) -> Batches {
        let next_wave = move || {
            let storage = &self.new.table.storage;
            let memory = |(_, sides): &Differing| sides.iter().flatten().map(|slice| slice.size() as usize * 4).sum();
            let wave: Vec<_> = partitions.drain(..storage.wave(&partitions, memory).min(partitions.len())).collect();
            let batches = storage.map(&wave, |partition| Ok(self.of_partition(partition)));
            batches.ok().filter(|batches| !batches.is_empty())
        };
        Box::new(std::iter::from_fn(next_wave).flatten())
    }

    fn of_partition(&self, (partition, [before, after]): &Differing) -> Result<RecordBatch> {
        let (old, new) = (Side { snapshot: &self.old, slices: before }, Side { snapshot: &self.new, slices: after });
        let changes = diff_slices(old, new, &self.columns, false, &self.job)?;
        let kinds = StringArray::from_iter_values((0..changes.len()).map(|row| changes.kind(row)));
        let partitions = StringArray::from_iter_values(std::iter::repeat_n(partition, changes.len()));
        let RowChanges { keys, before, after } = changes;
        Ok(RecordBatch::try_new(
            self.schema.clone(),
            vec![Arc::new(kinds), Arc::new(keys), Arc::new(partitions), Arc::new(before), Arc::new(after)],
        )?)
    }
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
        Ok(Box::new(batches.into_iter().map(Ok)) as Batches)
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
    // Group by group, as in Hudi: a row that moves, or is overwritten, is a delete and an insert.
    let groups: BTreeSet<_> =
        commit.replaced_groups().chain(commit.written_groups()).filter(|_| !commit.is_service()).collect();
    let in_group = |group: &GroupId| {
        let live =
            |snapshot: &Snapshot| Ok::<_, crate::error::Error>(snapshot.group(group)?.and_then(|group| group.live()));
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
        Ok(RecordBatch::try_new(
            output.clone(),
            vec![operations, times, Arc::new(changes.before), Arc::new(changes.after)],
        )?)
    };
    new.table.storage.par_map(&Vec::from_iter(groups), |_| FileSlice::SMALL_BYTES as usize, in_group)
}
