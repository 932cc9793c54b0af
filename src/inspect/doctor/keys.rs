//! Finds duplicate keys, and classes them by cause.
//!
//! A first pass keeps only a hash of each key. The second looks closer at the rows whose hash repeats.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, StringViewArray};
use arrow::datatypes::SchemaRef;
use hashbrown::HashSet;
use rayon::prelude::*;

use super::{Finding, Repair, first_of};
use crate::error::Result;
use crate::format::keys::{Generator, RecordKeys, Spelling};
use crate::format::schema::{COMMIT_TIME, text_field};
use crate::scan::{Merger, OpenSlice, roots, union};
use crate::services::salvage::Removal;
use crate::table::{FileSlice, Snapshot};
use crate::text::count;
use crate::write::{self, Addressing, Context};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    SameFile,
    SamePartition,
    AcrossPartitions,
    TwoSpellings,
}

/// One of the rows with a key. The greatest is the one to keep.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Copy {
    rank: Vec<u8>,
    written: String,
    slice: usize,
    row: u64,
    spelling: String,
}

struct Census<'a> {
    context: &'a Context,
    snapshot: &'a Snapshot,
    merger: Arc<Merger>,
    slices: Vec<FileSlice>,
    /// Spells every row's key one way, whatever its writer did.
    plain: Option<RecordKeys>,
    key_schema: SchemaRef,
}

impl Census<'_> {
    /// Calls `visit` with each batch of a slice, its plain keys and its first row's number.
    fn each_slice<T: Send>(
        &self,
        schema: &SchemaRef,
        visit: impl Fn(&mut Vec<T>, usize, &RecordBatch, StringViewArray, u64) -> Result<()> + Sync,
    ) -> Result<Vec<T>> {
        let job = &self.context.job;
        job.start_stage("reading keys", self.slices.len() as u64);
        let read = |index, slice: &FileSlice| {
            let merged =
                OpenSlice::open(self.snapshot, slice, job)?.merge(&self.merger, schema, false, |_| Ok(None))?;
            let (mut found, mut first) = (Vec::new(), 0);
            for batch in Arc::new(merged).read_all(schema) {
                let (batch, stored) =
                    job.check().and(batch).and_then(|b| self.merger.keys(&b).map(|keys| (b, keys)))?;
                let keys = match self.plain.as_ref().map(|plain| plain.compute(&batch)).transpose()? {
                    // A soft delete may have nulled the key's columns.
                    Some(keys) => keys.iter().zip(&stored).map(|(plain, stored)| plain.or(stored)).collect(),
                    None => stored,
                };
                visit(&mut found, index, &batch, keys, first)?;
                first += batch.num_rows() as u64;
            }
            job.advance(1);
            Ok(found)
        };
        let found = write::run_tasks(
            self.context,
            &self.snapshot.table.storage,
            &self.slices,
            write::rewrite_memory_bytes,
            read,
        )?;
        Ok(found.into_iter().flatten().collect())
    }

    /// The copies of each repeated key, the one to keep first.
    fn repeated(&self) -> Result<BTreeMap<String, Vec<Copy>>> {
        let hasher = foldhash::quality::FixedState::default();
        let mut hashes = self.each_slice(&self.key_schema, |hashes, _, _, keys, _| {
            hashes.extend(keys.iter().map(|key| hasher.hash_one(key)));
            Ok(())
        })?;
        hashes.par_sort_unstable();
        let suspects: HashSet<u64> = hashes.windows(2).filter(|pair| pair[0] == pair[1]).map(|pair| pair[0]).collect();
        let mut repeated: BTreeMap<String, Vec<Copy>> = BTreeMap::new();
        if suspects.is_empty() {
            return Ok(repeated);
        }
        let stamp = [Arc::new(text_field(COMMIT_TIME))];
        let schema = union([&stamp[..], self.key_schema.fields(), self.merger.ordering_schema.fields()]);
        let copies = self.each_slice(&schema, |copies, slice, batch, keys, first| {
            let (ranks, stored) = (self.merger.ranks_of(batch)?, self.merger.keys(batch)?);
            for (row, key) in keys.iter().enumerate().filter(|(_, key)| suspects.contains(&hasher.hash_one(key))) {
                let copy = Copy {
                    rank: if self.merger.rule.by_event_time { ranks.get(row).into() } else { Vec::new() },
                    written: batch.column(0).as_string_view().value(row).into(),
                    spelling: stored.value(row).into(),
                    row: first + row as u64,
                    slice,
                };
                copies.extend(key.map(|key| (key.to_string(), copy)));
            }
            Ok(())
        })?;
        copies.into_iter().for_each(|(key, copy)| repeated.entry(key).or_default().push(copy));
        repeated.values_mut().for_each(|copies| copies.sort_unstable_by(|a, b| b.cmp(a)));
        Ok(repeated)
    }
}

/// A row beyond the first with its key.
struct Surplus {
    cause: Cause,
    key: String,
    slice: usize,
    row: u64,
    /// Without a global key, each partition has keys of its own.
    is_allowed: bool,
}

fn surplus(context: &Context, snapshot: &Arc<Snapshot>) -> Result<(Vec<FileSlice>, Vec<Surplus>)> {
    let (config, schema) = (&snapshot.table.config, snapshot.schema()?);
    config.check_readable()?;
    let merger = Arc::new(Merger::new(config, schema.clone())?);
    let addressing = Addressing::of(context, snapshot);
    let has_fields = config.key_fields.iter().all(|name| !roots(&schema, [name]).fields().is_empty());
    let plain = (!config.key_fields.is_empty() && has_fields && Generator::of(config).is_ok())
        .then(|| RecordKeys { fields: config.key_fields.clone(), spelling: Spelling::default() });
    let key_schema = union([&merger.key_schema.fields()[..], roots(&schema, &config.key_fields).fields()]);
    let slices = if key_schema.fields().is_empty() { Vec::new() } else { snapshot.slices()? };
    let census = Census { context, snapshot, merger, slices, plain, key_schema };
    let (is_global, mut found) = (addressing.is_ok_and(|addressing| addressing.is_global), Vec::new());
    for (key, copies) in census.repeated()? {
        let mut kept_in: BTreeMap<&str, &Copy> = BTreeMap::new();
        for (index, copy) in copies.iter().enumerate() {
            let kept = *kept_in.entry(&census.slices[copy.slice].group.partition).or_insert(copy);
            let cause = match kept {
                _ if index == 0 => continue,
                _ if kept == copy => Cause::AcrossPartitions,
                _ if kept.spelling != copy.spelling => Cause::TwoSpellings,
                _ if kept.slice == copy.slice => Cause::SameFile,
                _ => Cause::SamePartition,
            };
            let is_allowed = cause == Cause::AcrossPartitions && !is_global;
            found.push(Surplus { cause, key: key.clone(), slice: copy.slice, row: copy.row, is_allowed });
        }
    }
    Ok((census.slices, found))
}

/// Every copy of a key but the one with the greatest ordering value, or else the newest.
pub fn surplus_rows(context: &Context, snapshot: &Arc<Snapshot>) -> Result<Vec<Removal>> {
    let (slices, found) = surplus(context, snapshot)?;
    let faulty = found.into_iter().filter(|surplus| !surplus.is_allowed);
    Ok(faulty.map(|Surplus { key, slice, row, .. }| Removal { group: slices[slice].group.clone(), row, key }).collect())
}

pub fn findings(context: &Context, snapshot: &Arc<Snapshot>) -> Result<Vec<Finding>> {
    let (slices, mut found) = surplus(context, snapshot)?;
    found.sort_by_key(|surplus| surplus.cause);
    let finding = |rows: &[Surplus]| {
        let (check, likely) = match rows[0].cause {
            Cause::SameFile => ("duplicates in a file", "an insert or bulk insert did not combine its input"),
            Cause::SamePartition => ("duplicates in a partition", "inserts skipped the index, or writers raced"),
            Cause::AcrossPartitions => ("duplicates across partitions", "rows changed their partition value"),
            Cause::TwoSpellings => ("duplicates in two spellings", "writers' key generators differ"),
        };
        let example = first_of(rows.iter().map(|row| format!("`{}` in {}", row.key, slices[row.slice].group)));
        let (cause, cost) = (format!("{likely}: {example}"), format!("readers get {}", count(rows.len(), "extra row")));
        match rows[0].is_allowed {
            true => Finding::advice(check, cause, cost).by_hand(
                "none if keys are meant per partition; else run again with -o hoodie.index.type=GLOBAL_SIMPLE",
            ),
            false => Finding::fault(check, cause, cost)
                .repaired(Repair::RemoveDuplicates, "commit the groups anew with only the newest copy of each key"),
        }
    };
    Ok(found.chunk_by(|a, b| a.cause == b.cause).map(finding).collect())
}
