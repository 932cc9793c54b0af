//! Reads a write's rows once: checks them, gives them keys, and sorts them into partitions.
//!
//! Nothing is written to the table here, so bad input costs nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::*;
use arrow::compute::{cast, concat_batches, take_record_batch};
use arrow::datatypes::{DataType, Int8Type, Schema, SchemaRef};
use hashbrown::HashMap;
use rayon::prelude::*;

use super::addressing::Addressing;
use super::base_file::is_same_text;
use super::fit::fit;
use super::input::{ACTION_COLUMN, BadRow, Input, Operation, Piece, RowAction};
use super::spool::{Spool, Spooled};
use super::{Context, batch_bytes};
use crate::error::{Error, Result, Within, err};
use crate::format::keys::check_partition_path;
use crate::format::schema::*;
use crate::scan::Merger;

/// Rows are sorted into partitions this many at a time, so that even a thousand partitions get sizeable batches.
const BLOCK_ROWS: usize = 128 << 10;
const BLOCK_BYTES: usize = 24 << 20;

/// What a row asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Intent {
    Write,
    /// Fails if the key exists.
    Insert,
    /// Deletes unless the stored row has a greater ordering value.
    OrderedDelete,
    Delete,
}

impl Intent {
    pub fn deletes(self) -> bool {
        matches!(self, Self::OrderedDelete | Self::Delete)
    }
}

/// Consecutive rows of one partition. Routing reads only the small head.
#[derive(Clone)]
pub struct Staged {
    pub head: Spooled,
    /// The table's columns, or those that a partial update gives.
    pub body: Spooled,
    /// A column that repeats the keys is left out of the body. This is its place in the whole.
    key_column: Option<(usize, SchemaRef)>,
}

impl Staged {
    pub fn new(spool: &Arc<Spool>, head: &RecordBatch, body: &RecordBatch) -> Result<Self> {
        let mut rest = body.clone();
        let key_column = body.columns().iter().position(|column| is_same_text(column, head.column(0)));
        key_column.map(|index| rest.remove_column(index));
        Ok(Self {
            head: spool.put(head)?,
            body: spool.put(&rest)?,
            key_column: key_column.map(|index| (index, body.schema())),
        })
    }

    /// The head and the whole body.
    pub fn load(&self) -> Result<(RecordBatch, RecordBatch)> {
        let (head, body) = (self.head.load()?, self.body.load()?);
        let Some((index, schema)) = &self.key_column else { return Ok((head, body)) };
        let mut columns = body.columns().to_vec();
        columns.insert(*index, head.column(0).clone());
        Ok((head, RecordBatch::try_new(schema.clone(), columns)?))
    }
}

/// A head's columns.
pub struct Head {
    pub keys: StringViewArray,
    /// For a row that stands for one stored row: that row's sequence number.
    pub seqnos: Option<StringViewArray>,
    pub ranks: BinaryArray,
    intents: UInt8Array,
    /// The order in the input, which settles ties.
    pub arrivals: UInt64Array,
}

impl Head {
    pub fn of(batch: &RecordBatch) -> Self {
        Self {
            keys: batch.column(0).as_string_view().clone(),
            seqnos: batch.column(1).as_string_view_opt().cloned(),
            ranks: batch.column(2).as_binary().clone(),
            intents: batch.column(3).as_primitive().clone(),
            arrivals: batch.column(4).as_primitive().clone(),
        }
    }

    pub fn intent(&self, row: usize) -> Intent {
        [Intent::Write, Intent::Insert, Intent::OrderedDelete, Intent::Delete][usize::from(self.intents.value(row))]
    }

    pub fn seqno(&self, row: usize) -> Option<&str> {
        self.seqnos.as_ref().filter(|seqnos| seqnos.is_valid(row)).map(|seqnos| seqnos.value(row))
    }
}

pub struct Stager<'a> {
    pub context: &'a Context,
    pub spool: &'a Arc<Spool>,
    pub addressing: &'a Addressing,
    pub merger: &'a Merger,
    pub schema: &'a TableSchema,
    /// The columns taken from the input.
    pub columns: SchemaRef,
    pub operation: Operation,
    pub intent: Intent,
    /// A file of keys to delete need not name partitions.
    pub has_partitions: bool,
    pub needs_ordering: bool,
    pub allows_colons: bool,
    pub bad_rows: Option<&'a parking_lot::Mutex<Vec<BadRow>>>,
}

/// Where a block of rows came from.
#[derive(Clone, Copy)]
struct Origin<'a> {
    name: &'a str,
    input: usize,
    offset: u64,
}

impl Origin<'_> {
    /// Without a name, the row is named by whoever lists it.
    fn refuse(&self, row: usize, error: Error) -> Error {
        if self.name.is_empty() {
            return error;
        }
        Error { message: format!("{}, row {}: {}", self.name, self.offset + row as u64 + 1, error.message), ..error }
    }

    fn arrival(&self, row: u32) -> u64 {
        ((self.input as u64) << 40) + self.offset + u64::from(row)
    }
}

type Sorted = Vec<(String, u64, Staged)>;

impl Stager<'_> {
    pub fn stage(&self, inputs: Vec<Input>) -> Result<BTreeMap<String, Vec<Staged>>> {
        self.context.job.start_stage("reading", inputs.iter().map(|input| input.rows).sum());
        let (names, pieces): (Vec<_>, Vec<_>) = inputs.into_iter().map(|input| (input.name, input.pieces)).unzip();
        let pieces = pieces.into_iter().enumerate().flat_map(|(input, pieces)| pieces.map(move |piece| (input, piece)));
        // Threads of their own: a query's rows are produced on the shared pool, which must not be waiting for them.
        let (pieces, failure) = (parking_lot::Mutex::new(pieces.enumerate()), parking_lot::Mutex::new(None));
        let work = || {
            let mut sorted = Sorted::new();
            while let Some((order, (input, piece))) = if failure.lock().is_none() { pieces.lock().next() } else { None }
            {
                let staged = piece
                    .within(&names[input])
                    .and_then(|piece| self.stage_piece(&names[input], input, piece, &mut sorted));
                if let Err(error) = staged {
                    let mut failure = failure.lock();
                    *failure =
                        [failure.take(), Some((order, error))].into_iter().flatten().min_by_key(|(order, _)| *order);
                }
            }
            sorted
        };
        let mut sorted = std::thread::scope(|scope| {
            let helpers: Vec<_> = (1..rayon::current_num_threads()
                .min(1 + self.context.memory_bytes / (BLOCK_BYTES * 12)))
                .map(|_| scope.spawn(work))
                .collect();
            let mut sorted = work();
            helpers.into_iter().for_each(|helper| {
                sorted.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            });
            sorted
        });
        if let Some((_, error)) = failure.into_inner() {
            return Err(error);
        }
        if let Some(first) = self.bad_rows.and_then(|rows| rows.lock().first().map(|bad| bad.error.clone())) {
            return Err(first);
        }
        sorted.par_sort_by_key(|(_, arrival, _)| *arrival);
        let mut partitions: BTreeMap<String, Vec<Staged>> = BTreeMap::new();
        sorted.into_iter().for_each(|(partition, _, staged)| partitions.entry(partition).or_default().push(staged));
        Ok(partitions)
    }

    fn stage_piece(&self, name: &str, input: usize, piece: Piece, sorted: &mut Sorted) -> Result<()> {
        let (mut origin, mut batches) =
            (Origin { name, input, offset: piece.offset }, (piece.load)().within(name)?.peekable());
        while batches.peek().is_some() {
            let (mut block, mut rows, mut bytes) = (Vec::new(), 0, 0);
            while let Some(batch) = batches.next_if(|_| rows < BLOCK_ROWS && bytes < BLOCK_BYTES) {
                self.context.job.check()?;
                let batch = batch.within(name)?;
                (rows, bytes) = (rows + batch.num_rows(), bytes + batch_bytes(&batch));
                block.push(batch);
            }
            let joined = concat_batches(block[0].schema_ref(), &block)?;
            drop(block);
            self.stage_or_list(origin, &joined, sorted)?;
            self.context.job.advance(rows as u64);
            origin.offset += rows as u64;
        }
        Ok(())
    }

    /// Halving a block finds every bad row, whichever check it fails.
    fn stage_or_list(&self, origin: Origin, given: &RecordBatch, sorted: &mut Sorted) -> Result<()> {
        let Some(bad_rows) = self.bad_rows else { return self.stage_block(origin, given, sorted) };
        let (rows, half) = (given.num_rows(), given.num_rows() / 2);
        match self.stage_block(Origin { name: "", ..origin }, given, sorted) {
            Err(error) if error.kind == crate::error::Kind::Invalid && rows == 1 => {
                bad_rows.lock().push(BadRow { input: origin.input, row: origin.offset, error });
                Ok(())
            }
            Err(error) if error.kind == crate::error::Kind::Invalid && rows > 1 => {
                self.context.job.check()?;
                self.stage_or_list(origin, &given.slice(0, half), sorted)?;
                let later = Origin { offset: origin.offset + half as u64, ..origin };
                self.stage_or_list(later, &given.slice(half, rows - half), sorted)
            }
            staged => staged,
        }
    }

    fn stage_block(&self, origin: Origin, given: &RecordBatch, sorted: &mut Sorted) -> Result<()> {
        let rows = given.num_rows();
        let actions = given.column_by_name(ACTION_COLUMN).map(|actions| cast(actions, &DataType::Int8)).transpose()?;
        let action = |row| match actions.as_ref().map(|actions| actions.as_primitive::<Int8Type>().value(row)) {
            Some(1) => RowAction::Update,
            Some(2) => RowAction::Move,
            Some(3) => RowAction::Delete,
            Some(4) => RowAction::OrderedDelete,
            _ => RowAction::Upsert,
        };
        let flags = given.column_by_name(IS_DELETED).and_then(|flags| cast(flags, &DataType::Boolean).ok());
        let is_flagged = |row| flags.as_ref().is_some_and(|flags| flags.is_valid(row) && flags.as_boolean().value(row));
        let body = self.fit_columns(origin, given, &|row| {
            !self.intent.deletes()
                && !matches!(action(row), RowAction::Delete | RowAction::OrderedDelete)
                && !is_flagged(row)
        })?;

        // Rows of a query, and deletes from a table with generated keys, say where they are stored.
        let is_addressed =
            actions.is_some() || (self.operation == Operation::Delete && self.addressing.keys.fields.is_empty());
        let stored = |name| {
            given
                .column_by_name(name)
                .filter(|_| is_addressed)
                .map(|column| cast(column, &DataType::Utf8View))
                .transpose()
        };
        let [stored_keys, stored_paths, seqnos] = [stored(RECORD_KEY)?, stored(PARTITION_PATH)?, stored(COMMIT_SEQNO)?]
            .map(|c| c.map(|c| c.as_string_view().clone()));
        let text_at = |texts: &'_ Option<StringViewArray>, row| texts.as_ref().is_some_and(|texts| texts.is_valid(row));
        let computes = (0..rows).any(|row| !text_at(&stored_keys, row) || action(row) == RowAction::Move);
        let keys = (computes && !self.addressing.keys.fields.is_empty())
            .then(|| self.addressing.keys.compute(&body))
            .transpose()
            .within(origin.name)?;
        let mut paths = Paths::default();
        let computed_paths = if computes && self.has_partitions && (actions.is_some() || stored_paths.is_none()) {
            paths.compute(self, origin, &body)?
        } else {
            vec![paths.id(""); rows]
        };

        let (ordering, marked) = (self.merger.ordering_columns(&body), self.merger.deleted_rows(&body)?);
        let mut entries = Vec::with_capacity(rows);
        for (row, computed_path) in computed_paths.into_iter().enumerate() {
            let stored_key = stored_keys.as_ref().filter(|_| text_at(&stored_keys, row)).map(|keys| keys.value(row));
            let computed_key = || match &keys {
                Some(keys) if keys.is_null(row) => Err(origin.refuse(
                    row,
                    err!(Invalid, "the key ({}) is null or empty", self.addressing.keys.fields.join(", "))
                        .hint("every row needs a key"),
                )),
                Some(keys) => Ok(keys.value(row)),
                None => Ok(stored_key.unwrap_or_default()),
            };
            let intent = match action(row) {
                RowAction::Delete => Intent::Delete,
                RowAction::OrderedDelete => Intent::OrderedDelete,
                _ if marked.value(row) && !self.intent.deletes() => Intent::OrderedDelete,
                _ => self.intent,
            };
            if let Some(field) = ordering
                .iter()
                .position(|column| self.needs_ordering && intent != Intent::Delete && column.is_null(row))
            {
                let name = self.merger.ordering_fields().nth(field).unwrap_or_default();
                return Err(origin.refuse(
                    row,
                    err!(Invalid, "the ordering column {name} has no value")
                        .hint("it decides which of two rows with one key wins; fill it in"),
                ));
            }
            let mut entry = Entry { row: row as u32, path: computed_path, key: "", is_addressed: false, intent };
            let Some(stored_key) = stored_key else {
                entries.push(Entry { key: computed_key()?, ..entry });
                continue;
            };
            let stored_path = stored_paths
                .as_ref()
                .filter(|paths| paths.is_valid(row))
                .map_or(computed_path, |stored| paths.id(stored.value(row)));
            let at_home = Entry { path: stored_path, key: stored_key, is_addressed: true, ..entry };
            if action(row) != RowAction::Move || (computed_key()?, computed_path) == (stored_key, stored_path) {
                entries.push(at_home);
                continue;
            }
            entry.key = computed_key()?;
            if !self.addressing.is_global || entry.key != stored_key {
                entries.push(Entry { intent: Intent::Delete, ..at_home });
                entry.intent = Intent::Insert;
            }
            entries.push(entry);
        }
        let keys = keys.as_ref().filter(|_| stored_keys.is_none());
        self.sort_into_partitions(origin, &body, &entries, [keys, seqnos.as_ref()], paths, sorted)
    }

    fn fit_columns(
        &self,
        origin: Origin,
        given: &RecordBatch,
        is_written: &dyn Fn(usize) -> bool,
    ) -> Result<RecordBatch> {
        let column = |field: &Arc<arrow::datatypes::Field>| {
            let (Some(index), Some(stored)) =
                (find_field(given.schema_ref().fields(), field.name()), self.schema.column(field.name()))
            else {
                return Ok(new_null_array(field.data_type(), given.num_rows()));
            };
            fit(given.column(index), given.schema_ref().field(index), field, &stored.data_type, is_written).map_err(
                |misfit| {
                    origin.refuse(
                        misfit.row,
                        err!(Invalid, "column {}: {}", field.name(), misfit.reason)
                            .hint("correct the value; nothing was written"),
                    )
                },
            )
        };
        let columns = self.columns.fields().iter().map(column).collect::<Result<_>>()?;
        Ok(RecordBatch::try_new_with_options(
            self.columns.clone(),
            columns,
            &RecordBatchOptions::new().with_row_count(Some(given.num_rows())),
        )?)
    }

    /// `keys` are the rows' own, if every entry has its row's.
    fn sort_into_partitions(
        &self,
        origin: Origin,
        body: &RecordBatch,
        entries: &[Entry],
        [keys, seqnos]: [Option<&StringViewArray>; 2],
        paths: Paths,
        sorted: &mut Sorted,
    ) -> Result<()> {
        let ranks = self.merger.ranks_of(body)?.into_array(body.num_rows())?;
        let mut by_path: Vec<Vec<&Entry>> = vec![Vec::new(); paths.ids.len()];
        entries.iter().for_each(|entry| by_path[entry.path as usize].push(entry));
        for (path, id) in paths.ids {
            let entries = &by_path[id as usize];
            let Some(first) = entries.first() else { continue };
            check_partition_path(&path, self.allows_colons)
                .map_err(|error| origin.refuse(first.row as usize, error))?;
            let seqnos: ArrayRef = match seqnos {
                Some(seqnos) => {
                    let seqno = |entry: &&Entry| {
                        (entry.is_addressed && seqnos.is_valid(entry.row as usize))
                            .then(|| seqnos.value(entry.row as usize))
                    };
                    Arc::new(entries.iter().map(seqno).collect::<StringViewArray>())
                }
                None => Arc::new(NullArray::new(entries.len())),
            };
            let rows = UInt32Array::from_iter_values(entries.iter().map(|entry| entry.row));
            let own_keys =
                || Ok(Arc::new(StringViewArray::from_iter_values(entries.iter().map(|entry| entry.key))) as ArrayRef);
            let head: [(&str, ArrayRef); 5] = [
                ("key", keys.map_or_else(own_keys, |keys| arrow::compute::take(keys, &rows, None))?),
                ("seqno", seqnos),
                ("rank", arrow::compute::take(&ranks, &rows, None)?),
                ("intent", Arc::new(UInt8Array::from_iter_values(entries.iter().map(|entry| entry.intent as u8)))),
                (
                    "arrival",
                    Arc::new(UInt64Array::from_iter_values(entries.iter().map(|entry| origin.arrival(entry.row)))),
                ),
            ];
            let head = RecordBatch::try_from_iter_with_nullable(head.map(|(name, column)| (name, column, true)))?;
            let staged = Staged::new(self.spool, &head, &take_rows(body, rows.values().iter().copied())?)?;
            sorted.push((path, origin.arrival(first.row), staged));
        }
        Ok(())
    }
}

/// One thing to do, at one address.
#[derive(Clone, Copy)]
struct Entry<'a> {
    row: u32,
    path: u32,
    key: &'a str,
    is_addressed: bool,
    intent: Intent,
}

/// A block's partition paths, numbered.
#[derive(Default)]
struct Paths {
    ids: HashMap<String, u32>,
}

impl Paths {
    fn id(&mut self, path: &str) -> u32 {
        let next = self.ids.len() as u32;
        *self.ids.entry_ref(path).or_insert(next)
    }

    fn compute(&mut self, stager: &Stager, origin: Origin, body: &RecordBatch) -> Result<Vec<u32>> {
        let paths = &stager.addressing.paths;
        match paths.compute(body, usize::MAX) {
            Ok(computed) => {
                // Equal views are equal paths, and a short path has only one view.
                let (mut short, views) = (HashMap::<u128, u32>::new(), computed.views().iter().enumerate());
                let id = |(row, view): (usize, &u128)| match *view as u32 <= MAX_INLINE_VIEW_LEN {
                    true => *short.entry(*view).or_insert_with(|| self.id(computed.value(row))),
                    false => self.id(computed.value(row)),
                };
                Ok(views.map(id).collect())
            }
            Err(error) => Err(origin.refuse(
                (0..body.num_rows()).find(|row| paths.compute(&body.slice(*row, 1), usize::MAX).is_err()).unwrap_or(0),
                error,
            )),
        }
    }
}

/// The given rows of a batch, which may have no columns.
pub fn take_rows(batch: &RecordBatch, rows: impl Iterator<Item = u32>) -> Result<RecordBatch> {
    let rows = UInt32Array::from_iter_values(rows);
    if rows.len() == batch.num_rows() && rows.values().iter().zip(0..).all(|(row, expected)| *row == expected) {
        return Ok(batch.clone());
    }
    if batch.num_columns() == 0 {
        return Ok(RecordBatch::try_new_with_options(
            Arc::new(Schema::empty()),
            Vec::new(),
            &RecordBatchOptions::new().with_row_count(Some(rows.len())),
        )?);
    }
    Ok(take_record_batch(batch, &rows)?)
}
