//! Decides what each incoming row does: which duplicate wins, and whether it inserts, updates, deletes or is too late.
//!
//! Keys are compared within a scope: one partition, or the whole table under a global key. A scope too large for
//! the memory budget is split by key hash, the incoming and the stored keys alike, and settled shard by shard.

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::UInt32Type;
use foldhash::fast::RandomState;
use hashbrown::{HashMap, HashTable};

use super::lookup::{Found, Lookup, NO_POSITION};
use super::spool::{Spool, Spooled};
use super::stage::{Head, Intent, Staged, take_rows};
use crate::error::{Result, err};
use crate::format::merge_rule::Fill;
use crate::format::options::DUPLICATES;
use crate::table::{BaseFile, FileSlice};

/// With more keys than this, a file's bloom filter is all but sure to pass one.
const BLOOM_KEYS_MAX: usize = 20_000;
/// Heads, their hash table and the matching stored keys take about this many times the heads' size.
pub const MEMORY_FACTOR: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Effect {
    Update,
    /// Writes a key whose base row a log has deleted. It must return to that group, where Hudi's indexes find it.
    Revive,
    Delete,
}

/// An incoming row, numbered within its scope, and the stored row it changes.
#[derive(Debug, Clone, Copy)]
pub struct Routed {
    pub row: u32,
    pub position: u32,
    pub effect: Effect,
}

#[derive(Debug, Clone, Default)]
pub struct SliceRoutes {
    pub changes: Vec<Routed>,
    /// A log could not say what is meant, so the group gets a new base file.
    pub needs_base_file: bool,
    /// Some copies of a repeated key change and others do not.
    pub singles_out_duplicate: bool,
    /// By row: the stored ordering value, where a delete has to carry it.
    pub delete_values: HashMap<u32, i64>,
}

#[derive(Debug, Default)]
pub struct Routes {
    /// By slice, in the order of rows.
    pub slices: Vec<SliceRoutes>,
    pub inserts: Vec<u32>,
    pub late: u64,
    pub duplicates: u64,
    pub absent: u64,
}

pub struct Router<'a> {
    pub lookup: Lookup<'a>,
    pub spool: &'a Arc<Spool>,
    pub memory_bytes: usize,
    pub ignores_ordering: bool,
    /// Rows whose key exists are left out instead of failing an insert.
    pub drops_existing: bool,
}

/// A batch of heads, with each row's number in the scope.
struct Heads {
    head: Head,
    rows: UInt32Array,
}

#[derive(Clone, Copy)]
struct Winner {
    batch: u32,
    row: u32,
    meets_live_row: bool,
    is_placed: bool,
}

struct Shard<'a> {
    heads: &'a [Heads],
    hasher: RandomState,
    /// In the order in which their keys first came.
    winners: Vec<Winner>,
    /// A key's hash and its winner. The hash spares nearly every look at a key that differs.
    index: HashTable<(u32, u32)>,
}

fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Router<'_> {
    /// `pieces` are numbered in order; each comes with its partition.
    pub fn route(&self, pieces: &[(&str, &Staged)], slices: &[FileSlice]) -> Result<Routes> {
        let mut starts = vec![0u32];
        for (_, piece) in pieces {
            let end = starts[starts.len() - 1].checked_add(piece.head.rows as u32);
            starts.push(end.ok_or_else(|| {
                err!(Invalid, "one write takes at most 4 billion rows for each partition").hint("split the input")
            })?);
        }
        let partition_of = |row: u32| pieces[starts.partition_point(|start| *start <= row) - 1].0;
        let numbered = |index: usize| {
            Ok::<_, crate::error::Error>((
                pieces[index].1.head.load()?,
                UInt32Array::from_iter_values(starts[index]..starts[index + 1]),
            ))
        };
        let mut routes = Routes { slices: vec![SliceRoutes::default(); slices.len()], ..Routes::default() };
        let head_bytes: usize = pieces.iter().map(|(_, piece)| piece.head.bytes).sum();
        let shards = (head_bytes * MEMORY_FACTOR).div_ceil((self.memory_bytes / 3).max(1));

        if shards <= 1 {
            let heads = (0..pieces.len())
                .map(|index| numbered(index).map(|(head, rows)| Heads { head: Head::of(&head), rows }))
                .collect::<Result<Vec<_>>>()?;
            let shard = self.settle_duplicates(&heads, &mut routes);
            let found = self.find_keys(&shard, slices)?;
            self.decide(shard, &found, slices, &partition_of, &mut routes)?;
        } else {
            let (hasher, mut incoming, mut stored) =
                (RandomState::default(), vec![Vec::new(); shards], vec![Vec::new(); shards]);
            for index in 0..pieces.len() {
                let (head, rows) = numbered(index)?;
                let columns = head
                    .schema_ref()
                    .fields()
                    .iter()
                    .map(|field| field.name().as_str())
                    .zip(head.columns().iter().cloned());
                self.split(
                    &RecordBatch::try_from_iter(columns.chain([("row", Arc::new(rows) as ArrayRef)]))?,
                    &hasher,
                    &mut incoming,
                )?;
            }
            for (slice, index) in slices.iter().zip(0..) {
                if let Some(found) = self.lookup.find(index, slice, &|_| true, |_| true)? {
                    self.split(&found, &hasher, &mut stored)?;
                }
            }
            for (incoming, stored) in incoming.into_iter().zip(stored) {
                self.lookup.job.check()?;
                let load = |batch: &Spooled| {
                    batch.load().map(|batch| Heads {
                        head: Head::of(&batch),
                        rows: batch.column(5).as_primitive::<UInt32Type>().clone(),
                    })
                };
                let heads = incoming.iter().map(load).collect::<Result<Vec<_>>>()?;
                let shard = self.settle_duplicates(&heads, &mut routes);
                let wanted = |batch: &Spooled| {
                    let batch = batch.load()?;
                    let keys = batch.column(0).as_string_view();
                    super::spool::detach(&take_rows(
                        &batch,
                        (0..keys.len() as u32).filter(|row| shard.has_key(keys.value(*row as usize))),
                    )?)
                };
                let found = stored.iter().map(wanted).collect::<Result<Vec<_>>>()?;
                self.decide(shard, &found, slices, &partition_of, &mut routes)?;
            }
        }
        routes.inserts.sort_unstable();
        for slice in &mut routes.slices {
            slice.changes.sort_unstable_by_key(|routed| routed.row);
            slice.changes.shrink_to_fit();
        }
        Ok(routes)
    }

    /// Spools a batch, whose first column is the key, by shard.
    fn split(&self, batch: &RecordBatch, hasher: &RandomState, shards: &mut [Vec<Spooled>]) -> Result<()> {
        self.lookup.job.check()?;
        let mut rows = vec![Vec::new(); shards.len()];
        for (key, row) in batch.column(0).as_string_view().iter().zip(0u32..) {
            rows[hasher.hash_one(key) as usize % shards.len()].push(row);
        }
        for (shard, rows) in shards.iter_mut().zip(rows).filter(|(_, rows)| !rows.is_empty()) {
            shard.push(self.spool.put(&take_rows(batch, rows.into_iter())?)?);
        }
        Ok(())
    }

    fn settle_duplicates<'h>(&self, heads: &'h [Heads], routes: &mut Routes) -> Shard<'h> {
        let rows = heads.iter().map(|heads| heads.rows.len()).sum();
        let (hasher, mut winners) = (RandomState::default(), Vec::<Winner>::with_capacity(rows));
        let mut index = HashTable::with_capacity(rows);
        let head_of = |winner: &Winner| (&heads[winner.batch as usize].head, winner.row as usize);
        let key_of = |winner: &Winner| heads[winner.batch as usize].head.keys.value(winner.row as usize);
        for (Heads { head, .. }, batch) in heads.iter().zip(0..) {
            // Hashed ahead, so that several of the table's cache misses can be under way at once.
            let hashes: Vec<u32> =
                (0..head.keys.len()).map(|row| hasher.hash_one(head.keys.value(row)) as u32).collect();
            for (row, hash) in hashes.into_iter().enumerate() {
                let later = Winner { batch, row: row as u32, meets_live_row: false, is_placed: false };
                let (key, seqno) = (key_of(&later), head.seqno(row));
                if key.is_empty() {
                    // Its key is yet to be generated.
                    routes.inserts.extend((!head.intent(row).deletes()).then(|| heads[batch as usize].rows.value(row)));
                    continue;
                }
                let is_same = |held: &Winner| key_of(held) == key && head_of(held).0.seqno(held.row as usize) == seqno;
                let is_match = |(held, number): &(u32, u32)| *held == hash && is_same(&winners[*number as usize]);
                match index.entry(spread(hash), is_match, |(held, _)| spread(*held)) {
                    hashbrown::hash_table::Entry::Vacant(slot) => {
                        slot.insert((hash, winners.len() as u32));
                        winners.push(later);
                    }
                    hashbrown::hash_table::Entry::Occupied(slot) => {
                        routes.duplicates += 1;
                        let winner = &mut winners[slot.get().1 as usize];
                        let (held, at) = head_of(winner);
                        let is_ordered = !self.ignores_ordering
                            && head.intent(row) != Intent::Delete
                            && held.intent(at) != Intent::Delete;
                        let order =
                            |head: &'h Head, row| (is_ordered.then(|| head.ranks.value(row)), head.arrivals.value(row));
                        if order(head, row) >= order(held, at) {
                            *winner = later;
                        }
                    }
                }
            }
        }
        Shard { heads, hasher, winners, index }
    }

    fn find_keys(&self, shard: &Shard, slices: &[FileSlice]) -> Result<Vec<RecordBatch>> {
        if slices.is_empty() {
            return Ok(Vec::new());
        }
        let keys = || shard.heads.iter().flat_map(|heads| heads.head.keys.iter().flatten());
        let range = (shard.winners.len() > BLOOM_KEYS_MAX).then(|| (keys().min(), keys().max()));
        let may_hold = |file: &BaseFile| match (range, file.key_range()) {
            (None, _) => file.may_hold_any(keys()),
            (Some((least, most)), Some((min, max))) if min.is_ascii() && max.is_ascii() => {
                least <= Some(max) && Some(min) <= most
            }
            _ => true,
        };
        let find =
            |(index, slice): &(u32, &FileSlice)| self.lookup.find(*index, slice, &may_hold, |key| shard.has_key(key));
        let (storage, numbered) = (&self.lookup.snapshot.table.storage, Vec::from_iter((0..).zip(slices)));
        Ok(storage.par_map(&numbered, |(_, slice)| slice.reading_bytes(), find)?.into_iter().flatten().collect())
    }

    fn decide<'p>(
        &self,
        mut shard: Shard,
        found: &[RecordBatch],
        slices: &[FileSlice],
        partition_of: &dyn Fn(u32) -> &'p str,
        routes: &mut Routes,
    ) -> Result<()> {
        let (heads, rule) = (shard.heads, &self.lookup.merger.rule);
        let needs_typed_deletes = self.lookup.merger.needs_typed_deletes(self.lookup.snapshot.table.config.version);
        let found: Vec<Found> = found.iter().map(Found::of).collect();
        // Live rows first: a deleted key is revived only if it lives nowhere else.
        for live in [true, false] {
            for (found, entry) in found.iter().flat_map(|found| (0..found.keys.len()).map(move |entry| (found, entry)))
            {
                if found.ranks.is_valid(entry) != live {
                    continue;
                }
                let (slice, position) = (found.slices.value(entry) as usize, found.positions.value(entry));
                let (route, is_repeated) = (&mut routes.slices[slice], found.repeated.value(entry));
                let Some(winner) = shard.winner_for(
                    found.keys.value(entry),
                    found.seqnos.is_valid(entry).then(|| found.seqnos.value(entry)),
                ) else {
                    continue;
                };
                let (Heads { head, rows }, at) = (&heads[winner.batch as usize], winner.row as usize);
                let (row, intent, rank) = (rows.value(at), head.intent(at), head.ranks.value(at));
                let is_home = partition_of(row) == slices[slice].group.partition;
                let is_late = live
                    && rule.by_event_time
                    && !self.ignores_ordering
                    && intent != Intent::Delete
                    && rank < found.ranks.value(entry);
                winner.meets_live_row |= live;
                let effect = match intent {
                    _ if !live && (intent.deletes() || winner.is_placed || winner.meets_live_row || !is_home) => {
                        continue;
                    }
                    _ if !live
                        && position == NO_POSITION
                        && crate::format::bucket::of_file_id(&slices[slice].group.file_id).is_none() =>
                    {
                        continue;
                    }
                    _ if !live => Effect::Revive,
                    Intent::Insert if self.drops_existing => {
                        (winner.is_placed, routes.duplicates) = (true, routes.duplicates + 1);
                        continue;
                    }
                    Intent::Insert => {
                        return Err(err!(
                            Invalid,
                            "the key `{}` already exists, in {}",
                            head.keys.value(at),
                            slices[slice].group
                        )
                        .hint(format!(
                            "upsert to replace the row, or set {DUPLICATES} to drop (skip it) or none (keep both, as --allow-duplicates does)"
                        )));
                    }
                    // Under some payloads even a late row fills the stored one's gaps.
                    _ if is_late && (rule.fill == Fill::Nothing || intent.deletes() || !is_home) => {
                        (winner.is_placed, routes.late) = (true, routes.late + 1);
                        continue;
                    }
                    _ if intent.deletes() || !is_home => Effect::Delete,
                    _ => Effect::Update,
                };
                winner.is_placed |= effect != Effect::Delete;
                let would_lose = effect != Effect::Delete && !is_late && rank < found.floors.value(entry);
                route.needs_base_file |=
                    would_lose || is_repeated || (effect == Effect::Revive && rule.fill != Fill::Nothing);
                if needs_typed_deletes && effect != Effect::Update {
                    let stored = self.lookup.merger.long_of(found.ranks.value(entry)).filter(|_| live);
                    route.delete_values.extend(stored.map(|value| (row, value)));
                    route.needs_base_file |= stored.is_none();
                }
                route.singles_out_duplicate |= is_repeated && head.seqno(at).is_some();
                route.changes.push(Routed { row, position, effect });
            }
        }
        for winner in shard.winners.iter().filter(|winner| !winner.is_placed) {
            let (Heads { head, rows }, at) = (&heads[winner.batch as usize], winner.row as usize);
            match (head.intent(at).deletes(), head.seqno(at)) {
                (true, _) => routes.absent += u64::from(!winner.meets_live_row),
                (false, Some(_)) if !winner.meets_live_row => {
                    return Err(err!(
                        Internal,
                        "the row with key `{}` was read but cannot be found again",
                        head.keys.value(at)
                    ));
                }
                (false, _) => routes.inserts.push(rows.value(at)),
            }
        }
        Ok(())
    }
}

impl Shard<'_> {
    /// The first winner with this key whose head and row pass the test.
    #[inline]
    fn find(&self, key: &str, fits: impl Fn(&Head, usize) -> bool) -> Option<usize> {
        let hash = self.hasher.hash_one(key) as u32;
        let has_key = |number: u32| {
            let winner = &self.winners[number as usize];
            let (head, row) = (&self.heads[winner.batch as usize].head, winner.row as usize);
            head.keys.value(row) == key && fits(head, row)
        };
        self.index.find(spread(hash), |(held, number)| *held == hash && has_key(*number)).map(|found| found.1 as usize)
    }

    fn has_key(&self, key: &str) -> bool {
        self.find(key, |_, _| true).is_some()
    }

    /// The row that stands for this very stored row, or else the one that has its key.
    fn winner_for(&mut self, key: &str, seqno: Option<&str>) -> Option<&mut Winner> {
        let with = |seqno: Option<&str>| self.find(key, |head, row| head.seqno(row) == seqno);
        let number = seqno.and_then(|_| with(seqno)).or_else(|| with(None))?;
        Some(&mut self.winners[number])
    }
}
