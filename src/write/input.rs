//! What a write is asked to do, and the rows it is given.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;

use super::Checkpoint;
use crate::error::{Error, Result, err};
use crate::scan::Batches;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Operation {
    #[default]
    Upsert,
    Insert,
    /// An insert that leaves existing files alone.
    BulkInsert,
    Delete,
    /// Replaces the partitions that the rows fall in, and those that the request names.
    Overwrite,
    OverwriteTable,
    DropPartitions,
    /// Commits a new schema and no rows.
    AlterSchema,
}

const NAMES: [(Operation, &str, &str); 8] = [
    (Operation::Upsert, "upsert", "UPSERT"),
    (Operation::Insert, "insert", "INSERT"),
    (Operation::BulkInsert, "bulk-insert", "BULK_INSERT"),
    (Operation::Delete, "delete", "DELETE"),
    (Operation::Overwrite, "overwrite", "INSERT_OVERWRITE"),
    (Operation::OverwriteTable, "overwrite-table", "INSERT_OVERWRITE_TABLE"),
    (Operation::DropPartitions, "drop-partition", "DELETE_PARTITION"),
    (Operation::AlterSchema, "alter", "ALTER_SCHEMA"),
];

impl Operation {
    /// The operations that take rows from files.
    pub const ON_FILES: [Self; 6] =
        [Self::Upsert, Self::Insert, Self::BulkInsert, Self::Delete, Self::Overwrite, Self::OverwriteTable];

    /// Takes our name or Hudi's.
    pub fn parse(name: &str) -> Result<Self> {
        let is_named = |operation: &Self| {
            operation.name().eq_ignore_ascii_case(name) || operation.stored_name().eq_ignore_ascii_case(name)
        };
        Self::ON_FILES.into_iter().find(is_named).ok_or_else(|| {
            err!(Usage, "{name} is not a write operation")
                .hint(format!("use one of {}", Self::ON_FILES.map(Self::name).join(", ")))
        })
    }

    pub fn name(self) -> &'static str {
        NAMES[self as usize].1
    }

    pub fn stored_name(self) -> &'static str {
        NAMES[self as usize].2
    }

    pub fn replaces(self) -> bool {
        matches!(self, Self::Overwrite | Self::OverwriteTable | Self::DropPartitions)
    }
}

/// In rows from `UPDATE`, `DELETE` and `MERGE INTO`: a column of `RowAction`s. Such rows also carry the
/// key, partition path and sequence number of the stored row they stand for.
pub const ACTION_COLUMN: &str = "_lakedeck_action";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RowAction {
    Upsert = 0,
    Update = 1,
    /// An update that changes a key or partition column.
    Move = 2,
    Delete = 3,
    /// Unless the stored row has a greater ordering value.
    OrderedDelete = 4,
}

#[derive(Default)]
pub struct Request {
    pub operation: Operation,
    pub inputs: Vec<Input>,
    /// The rows win whatever their ordering values, as those of an `UPDATE` must.
    pub ignores_ordering: bool,
    /// Partitions to replace even if no row falls in them.
    pub partitions: Vec<String>,
    /// A column that an input lacks is null, as messages leave such fields out.
    pub fills_missing: bool,
    /// Where the rows' source stands after them. It is committed with them, and even without any.
    pub checkpoint: Checkpoint,
    /// If given, a write that fails on its rows lists them all here.
    pub bad_rows: Option<Arc<Mutex<Vec<BadRow>>>>,
}

pub struct BadRow {
    pub input: usize,
    /// From zero.
    pub row: u64,
    pub error: Error,
}

/// The rows of one file or query.
pub struct Input {
    /// For messages.
    pub name: String,
    /// The types that the columns would get if they were new. The rows themselves may still be text.
    pub schema: SchemaRef,
    /// Whether a wider type here widens the table's column. Otherwise each value must fit it.
    pub widens: bool,
    /// For the progress bar; zero if not known.
    pub rows: u64,
    pub pieces: Box<dyn Iterator<Item = Result<Piece>> + Send>,
}

/// Consecutive rows that any thread can decode.
pub struct Piece {
    /// How many rows of the input come before it.
    pub offset: u64,
    pub load: Box<dyn FnOnce() -> Result<Batches> + Send>,
}

impl Input {
    /// Wraps batches that can only be produced one after another.
    pub fn of_batches(name: &str, schema: SchemaRef, mut batches: Batches) -> Self {
        const PIECE_ROWS: usize = 128 << 10;
        const PIECE_BYTES: usize = 24 << 20;
        let mut offset = 0;
        let pieces = std::iter::from_fn(move || {
            let (mut gathered, mut rows, mut bytes) = (Vec::new(), 0, 0);
            while rows < PIECE_ROWS && bytes < PIECE_BYTES {
                match batches.next() {
                    Some(Ok(batch)) => {
                        rows += batch.num_rows();
                        bytes += super::batch_bytes(&batch);
                        gathered.push(Ok(batch));
                    }
                    Some(Err(error)) => return Some(Err(error)),
                    None => break,
                }
            }
            let start = offset;
            offset += rows as u64;
            (rows > 0).then(|| {
                Ok(Piece { offset: start, load: Box::new(move || Ok(Box::new(gathered.into_iter()) as Batches)) })
            })
        });
        Self { name: name.into(), schema, widens: false, rows: 0, pieces: Box::new(pieces) }
    }
}
