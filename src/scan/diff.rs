//! The rows that differ between two states of some file slices.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::{concat_batches, take};
use arrow::datatypes::{Schema, SchemaRef};
use arrow::row::{RowConverter, Rows, SortField};
use foldhash::quality::FixedState;
use hashbrown::HashMap;

use super::merge::{MergedSlice, OpenSlice};
use super::rule::{Merger, union};
use crate::error::Result;
use crate::format::merge_rule::Fill;
use crate::format::schema::{COMMIT_SEQNO, RECORD_KEY, conform_batch, text_field};
use crate::job::Job;
use crate::table::{FileSlice, Snapshot};

/// In place of the fingerprint of a row that both sides have.
const STRUCK: u128 = 0;
const LOOK_AHEAD_ROWS: usize = 32;

/// One row for each change. An insert has no `before`, and a delete no `after`.
pub struct RowChanges {
    pub keys: StringViewArray,
    pub before: StructArray,
    pub after: StructArray,
}

#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub snapshot: &'a Snapshot,
    pub slices: &'a [FileSlice],
}

impl RowChanges {
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// `insert`, `update` or `delete`.
    pub fn kind(&self, row: usize) -> &'static str {
        match (self.before.is_valid(row), self.after.is_valid(row)) {
            (false, _) => "insert",
            (true, true) => "update",
            (true, false) => "delete",
        }
    }
}

/// Compares the given columns. With `rewrites`, a row written again with equal values counts as an update.
///
/// Sequence numbers tell which rows were written, so the other columns are decoded for those alone.
pub fn diff_slices(old: Side, new: Side, columns: &SchemaRef, rewrites: bool, job: &Job) -> Result<RowChanges> {
    let config = &new.snapshot.table.config;
    let merger = Arc::new(Merger::new(config, new.snapshot.schema()?)?);
    let full = union([&columns.fields()[..], merger.key_schema.fields()]);
    let by_seqno = config.has_meta_fields && merger.rule.fill == Fill::Nothing;
    let identity = if by_seqno {
        Arc::new(Schema::new(vec![text_field(RECORD_KEY), text_field(COMMIT_SEQNO)]))
    } else {
        full.clone()
    };
    let wanted = union([&full.fields()[..], identity.fields()]);

    let open = |side: Side| -> Result<Vec<(Arc<MergedSlice>, Vec<u128>)>> {
        let slice = |slice: &FileSlice| {
            let merged =
                Arc::new(OpenSlice::open(side.snapshot, slice, job)?.merge(&merger, &wanted, false, |_| Ok(None))?);
            let mut prints = Vec::with_capacity(merged.rows() as usize);
            for batch in merged.read_all(&identity) {
                job.check()?;
                add_fingerprints(&batch?, &mut prints)?;
            }
            Ok((merged, prints))
        };
        side.snapshot.table.storage.par_map(side.slices, FileSlice::reading_bytes, slice)
    };
    let (old_slices, after) = (old.slices, new.slices.iter().map(|slice| &slice.group).zip(0..));
    let after: HashMap<_, usize> = after.collect();
    let (old, new) = rayon::join(|| open(old), || open(new));
    let (mut old, mut new) = (old?, new?);
    for (before, (_, prints)) in old_slices.iter().zip(&mut old) {
        if let Some(index) = after.get(&before.group) {
            strike_equal(prints, &mut new[*index].1);
        }
    }
    let mut balance: HashMap<u128, i32> = HashMap::new();
    for (side, sign) in [(&old, -1), (&new, 1)] {
        let prints = side.iter().flat_map(|(_, prints)| prints).filter(|print| **print != STRUCK);
        prints.for_each(|print| *balance.entry(*print).or_default() += sign);
    }
    let mut surplus = |side: &[(Arc<MergedSlice>, Vec<u128>)], sign: i32| -> Result<RecordBatch> {
        let mut batches = Vec::new();
        for (merged, prints) in side {
            let is_surplus = |print: &u128| {
                let count = if *print == STRUCK { None } else { balance.get_mut(print) };
                count.filter(|count| count.signum() == sign).map(|count| *count -= sign).is_some()
            };
            let selected: BooleanBuffer = prints.iter().map(is_surplus).collect();
            batches.extend(merged.read_selected(&full, &selected).collect::<Result<Vec<_>>>()?);
        }
        Ok(concat_batches(&full, &batches)?)
    };
    pair(&merger, &surplus(&old, -1)?, &surplus(&new, 1)?, columns, rewrites)
}

/// A rewrite keeps most rows in their order, so a walk along both sides leaves few for the hash table.
fn strike_equal(old: &mut [u128], new: &mut [u128]) {
    let (mut left, mut right) = (0, 0);
    while left < old.len() && right < new.len() {
        // Where the rows differ, some may have been deleted.
        if let Some(skipped) = old[left..].iter().take(LOOK_AHEAD_ROWS).position(|print| *print == new[right]) {
            left += skipped;
            (old[left], new[right]) = (STRUCK, STRUCK);
        }
        (left, right) = (left + 1, right + 1);
    }
}

fn fingerprint(value: impl Hash) -> u128 {
    let [high, low] = [1, 2].map(|seed| FixedState::with_seed(seed).hash_one(&value));
    (u128::from(high) << 64 | u128::from(low)).max(STRUCK + 1)
}

fn add_fingerprints(batch: &RecordBatch, prints: &mut Vec<u128>) -> Result<()> {
    match batch.columns().iter().map(AsArray::as_string_view_opt).collect::<Vec<_>>()[..] {
        [Some(keys), Some(seqnos)] => prints.extend(keys.iter().zip(seqnos).map(fingerprint)),
        _ => prints.extend(encode_rows(batch)?.iter().map(|row| fingerprint(row.data()))),
    }
    Ok(())
}

fn encode_rows(batch: &RecordBatch) -> Result<Rows> {
    // The row format has no maps, but a map is a list of pairs.
    fn without_maps(array: &ArrayRef) -> Vec<ArrayRef> {
        let list_of = |offsets: &arrow::buffer::OffsetBuffer<i32>, values: &ArrayRef| -> Vec<ArrayRef> {
            let list = |values: ArrayRef| {
                let item = Arc::new(arrow::datatypes::Field::new_list_field(values.data_type().clone(), true));
                Arc::new(ListArray::new(item, offsets.clone(), values, array.nulls().cloned())) as ArrayRef
            };
            without_maps(values).into_iter().map(list).collect()
        };
        if let Some(map) = array.as_map_opt() {
            list_of(map.offsets(), &(Arc::new(map.entries().clone()) as ArrayRef))
        } else if let Some(list) = array.as_list_opt::<i32>() {
            list_of(list.offsets(), list.values())
        } else if let Some(record) = array.as_struct_opt() {
            let present = Arc::new((0..record.len()).map(|row| Some(record.is_valid(row))).collect::<BooleanArray>());
            record.flatten().1.iter().flat_map(without_maps).chain([present as ArrayRef]).collect()
        } else {
            vec![array.clone()]
        }
    }
    let mut columns: Vec<ArrayRef> = batch.columns().iter().flat_map(without_maps).collect();
    columns.extend(columns.is_empty().then(|| Arc::new(NullArray::new(batch.num_rows())) as ArrayRef));
    Ok(RowConverter::new(columns.iter().map(|column| SortField::new(column.data_type().clone())).collect())?
        .convert_columns(&columns)?)
}

fn pair(
    merger: &Merger,
    old: &RecordBatch,
    new: &RecordBatch,
    columns: &SchemaRef,
    rewrites: bool,
) -> Result<RowChanges> {
    let keys = |rows: &RecordBatch| {
        if merger.key_schema.fields().is_empty() {
            Ok(StringViewArray::new_null(rows.num_rows()))
        } else {
            merger.keys(rows)
        }
    };
    let (old_keys, new_keys) = (keys(old)?, keys(new)?);
    let (old, new) = (conform_batch(old, columns)?, conform_batch(new, columns)?);
    let (old_values, new_values) = (encode_rows(&old)?, encode_rows(&new)?);
    let mut unpaired: HashMap<&str, Vec<u32>> = HashMap::new();
    old_keys
        .iter()
        .enumerate()
        .rev()
        .filter_map(|(row, key)| Some((row, key?)))
        .for_each(|(row, key)| unpaired.entry(key).or_default().push(row as u32));
    let (mut pairs, mut paired) = (Vec::new(), vec![false; old.num_rows()]);
    for (row, key) in new_keys.iter().enumerate() {
        let before = key.and_then(|key| unpaired.get_mut(key)?.pop());
        before.into_iter().for_each(|before| paired[before as usize] = true);
        if rewrites || before.is_none_or(|before| old_values.row(before as usize).data() != new_values.row(row).data())
        {
            pairs.push((key, before, Some(row as u32)));
        }
    }
    pairs.extend(
        old_keys.iter().enumerate().filter(|(row, _)| !paired[*row]).map(|(row, key)| (key, Some(row as u32), None)),
    );
    let image = |rows: &RecordBatch, picks: UInt32Array| -> Result<StructArray> {
        let columns = rows.columns().iter().map(|column| take(column, &picks, None)).collect::<Result<_, _>>()?;
        let nulls = picks.nulls().cloned().filter(|nulls: &NullBuffer| nulls.null_count() > 0);
        Ok(StructArray::try_new_with_length(rows.schema_ref().fields().clone(), columns, nulls, picks.len())?)
    };
    Ok(RowChanges {
        keys: pairs.iter().map(|pair| pair.0).collect(),
        before: image(&old, pairs.iter().map(|pair| pair.1).collect())?,
        after: image(&new, pairs.iter().map(|pair| pair.2).collect())?,
    })
}
