//! Runs a scan. Any number of workers share its slices, and then each slice's row groups.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, RecordBatch, StringViewArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::SchemaRef;
use parking_lot::{Condvar, Mutex};

use super::Batches;
use super::merge::{MergedSlice, OpenSlice, Outcome, flatten};
use super::plan::Scan;
use super::rule::union;
use crate::error::Result;
use crate::format::config::key;
use crate::format::keys::PartitionPaths;
use crate::format::schema::{conform, conform_batch};
use crate::table::FileSlice;

enum Rows {
    RowGroup(usize),
    /// Rows that come from the logs alone.
    Winners(Vec<u32>),
}

/// Calling it fetches the rows, which are decoded as they are asked for.
type Work = Box<dyn FnOnce() -> Result<Batches> + Send>;

#[derive(Default)]
struct Queue {
    next_slice: usize,
    ready: VecDeque<Work>,
    being_merged: usize,
}

/// One run of a scan.
pub struct Run {
    scan: Arc<Scan>,
    queue: Mutex<Queue>,
    changed: Condvar,
}

impl Scan {
    pub fn start(self: &Arc<Self>) -> Arc<Run> {
        Arc::new(Run { scan: self.clone(), queue: Mutex::default(), changed: Condvar::new() })
    }

    /// Every row, in the order of the slices and of the rows in them.
    pub fn read(self) -> Batches {
        Arc::new(self).start().worker()
    }

    /// The columns that both the result and the filter need.
    fn needed(&self) -> SchemaRef {
        union(
            [Some(&self.schema), self.filter.as_ref().map(|filter| &filter.schema)]
                .into_iter()
                .flatten()
                .map(|schema| &schema.fields()[..]),
        )
    }

    fn prepare(self: &Arc<Self>, index: usize) -> Result<Vec<Work>> {
        let (snapshot, slice) = (&self.source.snapshot, &self.slices[index]);
        let base = OpenSlice::open_base(snapshot, slice, &self.job)?;
        let may_hold_key = self
            .keys
            .as_ref()
            .zip(base.as_ref())
            .is_none_or(|(keys, base)| base.may_hold_any(keys.iter().map(String::as_str)));
        let open = (may_hold_key || !OpenSlice::log_headers_only_update(snapshot, slice))
            .then(|| OpenSlice::with_base(snapshot, slice, base, &self.job));
        let Some(open) = open.transpose()?.filter(|open| may_hold_key || !open.logs_only_update()) else {
            self.skipped.slices_by_footer.fetch_add(1, Relaxed);
            return Ok(Vec::new());
        };
        let merged = Arc::new(match open.logs.applying().count() {
            0 => open.without_logs(),
            _ => open.merge(&self.merger.clone()?, &self.needed(), false, |_| Ok(None))?,
        });
        let (mut rows, mut winners) = (Vec::new(), Vec::new());
        if let Some(base) = merged.base.as_ref().filter(|_| may_hold_key) {
            let keep = self.filter.as_ref().map(|filter| filter.keep_row_groups(base));
            for row_group in base.row_groups() {
                let hits = merged.hits_in(row_group);
                // Statistics describe base rows only, so the rows that replace them must still be looked at.
                if keep.as_ref().is_none_or(|keep| keep[row_group]) || (merged.combines() && !hits.is_empty()) {
                    rows.push(Rows::RowGroup(row_group));
                } else {
                    self.skipped.row_groups.fetch_add(1, Relaxed);
                    winners.extend(hits.iter().filter(|hit| hit.outcome == Outcome::Replaced).map(|hit| hit.winner));
                }
            }
        }
        winners.extend(merged.inserts());
        rows.extend((!winners.is_empty()).then_some(Rows::Winners(winners)));
        let work = |rows| -> Work {
            let (scan, merged) = (self.clone(), merged.clone());
            // Slices are prepared side by side, so their rows are best fetched now.
            if snapshot.table.storage.is_distant() && slice.size() <= FileSlice::SMALL_BYTES {
                let fetched = scan.run(index, merged, rows);
                return Box::new(|| fetched);
            }
            Box::new(move || scan.run(index, merged, rows))
        };
        Ok(rows.into_iter().map(work).collect())
    }

    fn run(self: &Arc<Self>, slice: usize, merged: Arc<MergedSlice>, rows: Rows) -> Result<Batches> {
        let needed = self.needed();
        let row_group = match rows {
            Rows::Winners(winners) => return Ok(self.finish(slice, merged.read_winners(winners, &needed), true)),
            Rows::RowGroup(row_group) => row_group,
        };
        let survivors = merged.survivors(row_group);
        let Some(filter) = self.filter.as_ref().filter(|filter| filter.schema.fields().len() < needed.fields().len())
        else {
            return Ok(self.finish(slice, merged.read(row_group, &needed, survivors)?, true));
        };
        // Read the filter's columns first, so that the others are decoded only where a row matches.
        let mut verdicts = BooleanBufferBuilder::new(0);
        for batch in merged.read(row_group, &filter.schema, survivors.clone())? {
            self.job.check()?;
            verdicts.append_buffer(&filter.evaluate(&self.with_partition_columns(slice, batch?)?)?);
        }
        let verdicts = verdicts.finish();
        let selected = match survivors {
            Some(survivors) => {
                let mut verdicts = verdicts.iter();
                survivors.iter().map(|survives| survives && verdicts.next() == Some(true)).collect::<BooleanBuffer>()
            }
            None => verdicts,
        };
        Ok(self.finish(slice, merged.read(row_group, &self.schema, Some(selected))?, false))
    }

    fn finish(self: &Arc<Self>, slice: usize, batches: Batches, unfiltered: bool) -> Batches {
        let scan = self.clone();
        let finished = batches.map(move |batch| {
            scan.job.check()?;
            let batch = scan.with_partition_columns(slice, batch?)?;
            match scan.filter.as_ref().filter(|_| unfiltered) {
                Some(filter) => release_pages(filter_record_batch(
                    &conform_batch(&batch, &scan.schema)?,
                    &BooleanArray::new(filter.evaluate(&batch)?, None),
                )?),
                None if scan.filter.is_some() => release_pages(batch),
                None => Ok(batch),
            }
        });
        Box::new(
            finished.filter(|batch: &Result<RecordBatch>| batch.as_ref().map_or(true, |batch| batch.num_rows() > 0)),
        )
    }

    /// Where a table keeps partition values only in its paths, takes them from there.
    fn with_partition_columns(&self, slice: usize, batch: RecordBatch) -> Result<RecordBatch> {
        let config = &self.source.snapshot.table.config;
        if !config.is_set(key::DROP_PARTITION_COLUMNS) || batch.num_columns() == 0 {
            return Ok(batch);
        }
        let (paths, mut columns) = (PartitionPaths::of(config)?, batch.columns().to_vec());
        for (name, value) in paths.fields().zip(paths.values(&self.slices[slice].group.partition)) {
            if let (Some((index, field)), Some(value)) = (batch.schema_ref().column_with_name(name), value) {
                let texts: ArrayRef =
                    Arc::new(StringViewArray::from_iter_values(std::iter::repeat_n(value, batch.num_rows())));
                columns[index] = conform(&texts, field.data_type())?;
            }
        }
        Ok(RecordBatch::try_new(batch.schema(), columns)?)
    }
}

/// A few rows of text would otherwise keep alive every page that they were picked from.
pub(super) fn release_pages(batch: RecordBatch) -> Result<RecordBatch> {
    let is_sparse = |texts: &&StringViewArray| {
        texts.total_buffer_bytes_used() * 8 < texts.data_buffers().iter().map(|page| page.len()).sum()
    };
    let released = |column: &ArrayRef| match column.as_string_view_opt().filter(is_sparse) {
        Some(texts) => Arc::new(texts.gc()),
        None => column.clone(),
    };
    match batch.num_columns() {
        0 => Ok(batch),
        _ => Ok(RecordBatch::try_new(batch.schema(), batch.columns().iter().map(released).collect())?),
    }
}

impl Run {
    /// Returns batches until the scan has no work left for this worker.
    pub fn worker(self: &Arc<Self>) -> Batches {
        let run = self.clone();
        Box::new(std::iter::from_fn(move || run.next_work()).flat_map(|work| flatten(work.and_then(|work| work()))))
    }

    fn next_work(&self) -> Option<Result<Work>> {
        let mut queue = self.queue.lock();
        loop {
            if let Some(work) = queue.ready.pop_front() {
                return Some(Ok(work));
            }
            if queue.next_slice < self.scan.slices.len() {
                let (first, storage) = (queue.next_slice, &self.scan.source.snapshot.table.storage);
                // Waves start small, as the reader may want few rows, and only one is under way at a time.
                let wave = storage.wave(&self.scan.slices[first..], FileSlice::reading_bytes).min(first * 8 + 1);
                if wave > 1 && queue.being_merged > 0 {
                    self.changed.wait(&mut queue);
                    continue;
                }
                queue.next_slice += wave;
                let wave: Vec<usize> = (first..queue.next_slice).collect();
                queue.being_merged += 1;
                // A panic must not leave the other workers waiting for these slices.
                let prepared = parking_lot::MutexGuard::unlocked(&mut queue, || {
                    storage.map(&wave, |index| crate::error::decoding(|| self.scan.prepare(*index)))
                });
                queue.being_merged -= 1;
                self.changed.notify_all();
                match prepared {
                    Ok(work) => queue.ready.extend(work.into_iter().flatten()),
                    Err(error) => return Some(Err(error)),
                }
            } else if queue.being_merged > 0 {
                self.changed.wait(&mut queue);
            } else {
                return None;
            }
        }
    }
}
