//! The second phase of the merge: winners resolved against the base file, by position or by key.
//!
//! Changed rows keep their place, so readers and the file rewriter both see a row group with some values replaced.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Field, SchemaRef};
use hashbrown::HashMap;

use super::changes::{Changes, Part};
use super::patch::{Edit, patch};
use super::rule::Merger;
use crate::error::{Result, err};
use crate::format::log::is_one_positioned_block;
use crate::format::merge_rule::Fill;
use crate::job::Job;
use crate::table::{BaseFile, Batches, DataFile, FileSlice, SliceLogs, Snapshot};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// The winner deletes the base row.
    Dropped,
    /// The winner's values replace the base row's, but for those it lacks or that give way.
    Replaced,
    /// The base row has the greater ordering value.
    Kept,
}

/// A base row that a winner meets.
#[derive(Debug, Clone, Copy)]
pub struct Hit {
    pub position: u64,
    pub winner: u32,
    pub outcome: Outcome,
}

pub struct MergedSlice {
    pub base: Option<BaseFile>,
    /// `None` when there is nothing to merge.
    merge: Option<(Arc<Merger>, Changes)>,
    /// By position.
    pub hits: Vec<Hit>,
    /// The winners that meet no base row, deletes included.
    pub unmatched: Vec<u32>,
}

/// A slice's files, opened but not yet merged.
pub struct OpenSlice<'a> {
    slice: &'a FileSlice,
    pub base: Option<BaseFile>,
    pub logs: SliceLogs,
}

impl<'a> OpenSlice<'a> {
    pub fn open(snapshot: &Snapshot, slice: &'a FileSlice, job: &Job) -> Result<Self> {
        Self::with_base(snapshot, slice, Self::open_base(snapshot, slice, job)?, job)
    }

    pub fn open_base(snapshot: &Snapshot, slice: &FileSlice, job: &Job) -> Result<Option<BaseFile>> {
        job.check()?;
        slice.base.as_ref().map(|base| snapshot.open_base(base)).transpose()
    }

    pub fn with_base(snapshot: &Snapshot, slice: &'a FileSlice, base: Option<BaseFile>, job: &Job) -> Result<Self> {
        Ok(Self { slice, base, logs: SliceLogs::read_checked(snapshot, &slice.logs, job)? })
    }

    /// As `logs_only_update`, from the logs' first bytes alone. False where they do not tell.
    pub fn log_headers_only_update(snapshot: &Snapshot, slice: &FileSlice) -> bool {
        const HEADER_BYTES_MAX: u64 = 64 << 10;
        let only_updates = |base: &DataFile, log: &DataFile| {
            let start = snapshot.table.storage.read_range(&log.path, 0..log.size.min(HEADER_BYTES_MAX));
            start.is_ok_and(|start| is_one_positioned_block(&start, log.size, &base.parsed.instant))
        };
        slice.base.as_ref().is_some_and(|base| slice.logs.iter().all(|log| only_updates(base, log)))
    }

    /// Whether every logged record addresses a base row, so that the slice holds no key that its base file lacks.
    pub fn logs_only_update(&self) -> bool {
        let base = self.slice.base.as_ref().map(|base| &base.parsed.instant);
        self.logs.applying().all(|log| base.is_some_and(|base| log.block.has_positions_in(base)))
    }

    pub fn without_logs(self) -> MergedSlice {
        MergedSlice { base: self.base, merge: None, hits: Vec::new(), unmatched: Vec::new() }
    }

    /// Merges for reading the `wanted` columns. `incoming` gets the schema to shape its records to, and applies last.
    pub fn merge(
        self,
        merger: &Arc<Merger>,
        wanted: &SchemaRef,
        with_keys: bool,
        incoming: impl FnOnce(&SchemaRef) -> Result<Option<Part>>,
    ) -> Result<MergedSlice> {
        let blocks: Vec<_> = self.logs.applying().collect();
        let base_instant = self.slice.base.as_ref().map(|base| &base.parsed.instant);
        let (schema, mut parts) = Changes::decode(merger, &blocks, base_instant, wanted, with_keys)?;
        parts.extend(incoming(&schema)?);
        let changes = Changes::fold(merger, &schema, parts)?;
        let (hits, unmatched) = resolve(merger, &changes, self.base.as_ref())?;
        Ok(MergedSlice { base: self.base, merge: Some((merger.clone(), changes)), hits, unmatched })
    }
}

/// The base rows that the winners meet, and the winners that meet none.
pub(super) fn resolve(merger: &Merger, changes: &Changes, base: Option<&BaseFile>) -> Result<(Vec<Hit>, Vec<u32>)> {
    let mut hits = Vec::new();
    if let Some(base) = base.filter(|_| !changes.winners.is_empty()) {
        hits = meet(merger, changes, base)?;
        weigh(merger, changes, base, &mut hits)?;
    }
    let mut matched = vec![false; changes.winners.len()];
    hits.iter().for_each(|hit| matched[hit.winner as usize] = true);
    Ok((hits, (0..matched.len() as u32).filter(|winner| !matched[*winner as usize]).collect()))
}

/// A position hits one row; a key hits every duplicate of it.
fn meet(merger: &Merger, changes: &Changes, base: &BaseFile) -> Result<Vec<Hit>> {
    let hit = |position, winner: u32| {
        let deletes = changes.change(&changes.winners[winner as usize]).deletes;
        Hit { position, winner, outcome: if deletes { Outcome::Dropped } else { Outcome::Replaced } }
    };
    let winners = changes.winners.iter().zip(0u32..);
    let mut hits = Vec::with_capacity(changes.winners.len());
    if let Some(positions) = &changes.positions {
        hits.extend(
            winners
                .map(|(winner, index)| hit(positions[winner.row as usize], index))
                .filter(|hit| hit.position < base.rows()),
        );
        hits.sort_unstable_by_key(|hit| hit.position);
        return Ok(hits);
    }
    let keys = changes.keys.as_ref().ok_or_else(|| err!(Internal, "changes have neither keys nor positions"))?;
    let winner_of: HashMap<&str, u32> =
        winners.map(|(winner, index)| (keys.value(winner.row as usize), index)).collect();
    for_each_key(merger, base, |position, key| hits.extend(winner_of.get(key).map(|winner| hit(position, *winner))))?;
    Ok(hits)
}

pub fn for_each_key(merger: &Merger, base: &BaseFile, mut visit: impl FnMut(u64, &str)) -> Result<()> {
    let mut position = 0;
    for row_group in base.row_groups() {
        for batch in base.read(row_group, &merger.key_schema, None)? {
            let keys = merger.keys(&batch?)?;
            if keys.null_count() > 0 {
                return Err(err!(Corrupt, "{}: some rows have no record key", base.location()));
            }
            (0..keys.len()).for_each(|row| visit(position + row as u64, keys.value(row)));
            position += keys.len() as u64;
        }
    }
    Ok(())
}

/// Lets base rows with a greater ordering value stand.
fn weigh(merger: &Merger, changes: &Changes, base: &BaseFile, hits: &mut [Hit]) -> Result<()> {
    let winner = |hit: &Hit| &changes.winners[hit.winner as usize];
    let contested: Vec<&mut Hit> =
        hits.iter_mut().filter(|hit| changes.depends_on_base_rank(merger, winner(hit))).collect();
    if contested.is_empty() {
        return Ok(());
    }
    let positions: Vec<u64> = contested.iter().map(|hit| hit.position).collect();
    let ranks = merger.ranks_of(&base.read_at(&positions, &merger.ordering_schema)?)?;
    for (index, hit) in contested.into_iter().enumerate() {
        if changes.ranks.get(winner(hit).row as usize) < ranks.get(index) {
            hit.outcome = Outcome::Kept;
        }
    }
    Ok(())
}

impl MergedSlice {
    pub fn changes(&self) -> Option<&Changes> {
        self.merge.as_ref().map(|(_, changes)| changes)
    }

    pub fn combines(&self) -> bool {
        self.merge.as_ref().is_some_and(|(merger, changes)| changes.combines(merger))
    }

    /// The winners that become new rows.
    pub fn inserts(&self) -> Vec<u32> {
        let is_row = |winner: &u32| {
            self.changes().is_some_and(|changes| !changes.change(&changes.winners[*winner as usize]).deletes)
        };
        self.unmatched.iter().copied().filter(is_row).collect()
    }

    pub fn count(&self, outcome: Outcome) -> u64 {
        self.hits.iter().filter(|hit| hit.outcome == outcome).count() as u64
    }

    pub fn rows(&self) -> u64 {
        self.base.as_ref().map_or(0, BaseFile::rows) - self.count(Outcome::Dropped) + self.inserts().len() as u64
    }

    fn base_file(&self) -> Result<&BaseFile> {
        self.base.as_ref().ok_or_else(|| err!(Internal, "the slice has no base file"))
    }

    pub fn hits_in(&self, row_group: usize) -> &[Hit] {
        let span = self.base.as_ref().map_or(0..0, |base| base.span(row_group));
        let [first, end] = [span.start, span.end].map(|bound| self.hits.partition_point(|hit| hit.position < bound));
        &self.hits[first..end]
    }

    /// The rows of a row group that are not dropped; `None` if that is all of them.
    pub fn survivors(&self, row_group: usize) -> Option<BooleanBuffer> {
        let span = self.base.as_ref()?.span(row_group);
        let mut dropped = self.hits_in(row_group).iter().filter(|hit| hit.outcome == Outcome::Dropped).peekable();
        dropped.peek()?;
        let mut keep = BooleanBufferBuilder::new(0);
        keep.append_n((span.end - span.start) as usize, true);
        dropped.for_each(|hit| keep.set_bit((hit.position - span.start) as usize, false));
        Some(keep.finish())
    }

    /// A row group's merged rows. `selected` must leave out the dropped ones.
    pub fn read(
        self: &Arc<Self>,
        row_group: usize,
        schema: &SchemaRef,
        selected: Option<BooleanBuffer>,
    ) -> Result<Batches> {
        let base = self.base_file()?;
        let start = base.span(row_group).start;
        // Decoding everything and filtering is faster than skipping, unless few rows are wanted.
        let sparse: Option<Vec<u32>> = selected
            .as_ref()
            .filter(|rows| rows.count_set_bits() * 8 < rows.len())
            .map(|rows| rows.set_indices_u32().collect());
        let place = |hit: &Hit| match &sparse {
            Some(rows) => rows.binary_search(&((hit.position - start) as u32)).ok(),
            None => Some((hit.position - start) as usize),
        };
        let hits: Vec<(usize, Hit)> =
            self.hits_in(row_group).iter().filter_map(|hit| Some((place(hit)?, *hit))).collect();
        let batches = base.read(row_group, schema, sparse.as_deref())?;
        let (slice, mask, mut offset) = (self.clone(), selected.filter(|_| sparse.is_none()), 0);
        Ok(Box::new(batches.map(move |batch| {
            let mut batch = batch?;
            let (first, rows) = (offset, batch.num_rows());
            offset += rows;
            let [from, to] = [first, offset].map(|bound| hits.partition_point(|(place, _)| *place < bound));
            if from < to && batch.num_columns() > 0 {
                let places = || hits[from..to].iter().map(|(place, hit)| ((place - first) as u32, hit));
                let columns = batch
                    .schema_ref()
                    .fields()
                    .iter()
                    .zip(batch.columns())
                    .map(|(field, values)| slice.apply(field, values, places()));
                batch = RecordBatch::try_new(batch.schema(), columns.collect::<Result<_>>()?)?;
            }
            match &mask {
                Some(mask) => Ok(filter_record_batch(&batch, &BooleanArray::new(mask.slice(first, rows), None))?),
                None => Ok(batch),
            }
        })))
    }

    fn apply<'a>(
        &self,
        field: &Field,
        values: &ArrayRef,
        hits: impl Iterator<Item = (u32, &'a Hit)>,
    ) -> Result<ArrayRef> {
        match self.edits(field, values, hits)? {
            Some((source, edits)) => patch(values, source, &edits),
            None => Ok(values.clone()),
        }
    }

    /// What the hits change in some base values of a column, and the array that the new values come from.
    pub fn edits<'a>(
        &self,
        field: &Field,
        values: &ArrayRef,
        hits: impl Iterator<Item = (u32, &'a Hit)>,
    ) -> Result<Option<(&ArrayRef, Vec<Edit>)>> {
        let Some((merger, changes)) = &self.merge else { return Ok(None) };
        let Some(column) = changes.column_index(field.name()) else { return Ok(None) };
        let base_gives_way = if merger.rule.fill == Fill::Nothing { None } else { merger.giving_way(field, values)? };
        let edit = |(offset, hit): (u32, &Hit)| {
            let winner = &changes.winners[hit.winner as usize];
            let row = changes.cell(winner, column);
            let supplies = match hit.outcome {
                Outcome::Replaced => !changes.gives_way(column, row),
                Outcome::Kept => {
                    base_gives_way.as_ref().is_some_and(|rows| rows.value(offset as usize))
                        && !changes.change(winner).deletes
                }
                Outcome::Dropped => false,
            };
            (supplies && !changes.lacks(column, row)).then_some((offset, row))
        };
        Ok(Some((changes.records.column(column), hits.filter_map(edit).collect())))
    }

    /// Every merged row: the base file's in order, then the new ones.
    pub fn read_all(self: &Arc<Self>, schema: &SchemaRef) -> Batches {
        let (slice, schema) = (self.clone(), schema.clone());
        let inserts = self.read_winners(self.inserts(), &schema);
        let row_groups = self.base.as_ref().map_or(0..0, BaseFile::row_groups);
        Box::new(
            row_groups
                .flat_map(move |row_group| flatten(slice.read(row_group, &schema, slice.survivors(row_group))))
                .chain(inserts),
        )
    }

    /// The rows of `read_all` that are `selected`.
    pub fn read_selected(self: &Arc<Self>, schema: &SchemaRef, selected: &BooleanBuffer) -> Batches {
        let mut selected = selected.iter();
        let mut reads = Vec::new();
        for (row_group, base) in
            self.base.iter().flat_map(|base| base.row_groups().map(move |row_group| (row_group, base)))
        {
            let span = base.span(row_group);
            let survivors =
                self.survivors(row_group).unwrap_or_else(|| BooleanBuffer::new_set((span.end - span.start) as usize));
            reads.push((
                row_group,
                survivors.iter().map(|survives| survives && selected.next() == Some(true)).collect::<BooleanBuffer>(),
            ));
        }
        let inserts =
            self.read_winners(self.inserts().into_iter().filter(|_| selected.next() == Some(true)).collect(), schema);
        let (slice, schema) = (self.clone(), schema.clone());
        Box::new(
            reads
                .into_iter()
                .flat_map(move |(row_group, rows)| flatten(slice.read(row_group, &schema, Some(rows))))
                .chain(inserts),
        )
    }

    pub fn read_winners(self: &Arc<Self>, winners: Vec<u32>, schema: &SchemaRef) -> Batches {
        let (slice, schema) = (self.clone(), schema.clone());
        Box::new((0..winners.len()).step_by(crate::table::BATCH_ROWS).filter_map(move |start| {
            Some(slice.changes()?.rows(&winners[start..winners.len().min(start + crate::table::BATCH_ROWS)], &schema))
        }))
    }
}

/// A failure to start reading, as the only item.
pub fn flatten(batches: Result<Batches>) -> Batches {
    batches.unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
}

/// The first rows. No batch is asked for once there are enough.
pub fn limited(mut batches: Batches, limit: Option<usize>) -> impl Iterator<Item = Result<RecordBatch>> + Send {
    let mut wanted = limit.unwrap_or(usize::MAX);
    std::iter::from_fn(move || {
        let batch = if wanted > 0 { batches.next()? } else { return None };
        Some(
            batch.map(|batch| batch.slice(0, batch.num_rows().min(wanted))).inspect(|batch| wanted -= batch.num_rows()),
        )
    })
}
