//! Records that keep arriving: where they come from, and how each kind of payload becomes rows.

mod avro;
mod connect_types;
mod dead_letters;
mod events;
mod feed;
mod folder;
mod kafka;
mod order;
mod payload;
mod plain;
mod values;

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;

pub use avro::Registry;
pub use dead_letters::DeadLetters;
pub use feed::FeedTarget;
pub use folder::Folder;
pub use kafka::Kafka;
pub use payload::{Decoded, Decoder, Payload};

use super::InputFile;
use crate::error::{Error, Result};
use crate::job::Job;
use crate::write::Checkpoint;

pub trait Source {
    /// What has arrived after a checkpoint; `None` if nothing has. It does not wait for more.
    fn next(&mut self, after: &Checkpoint, bytes_max: usize, job: &Job) -> Result<Option<Delivery>>;
    /// Whether everything that was there at the first call has been delivered.
    fn has_caught_up(&self) -> bool;
}

pub struct Delivery {
    /// In the order in which they apply.
    pub parts: Vec<Part>,
    /// Where the source stands after them.
    pub checkpoint: Checkpoint,
}

pub enum Part {
    Messages(Vec<Message>),
    File(InputFile),
}

#[derive(Clone)]
pub struct Message {
    pub place: Place,
    pub value: Bytes,
}

/// Where a record came from.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Place {
    Offset { partition: i32, offset: i64 },
    Line(Arc<str>, u64),
    Row(Arc<str>, u64),
    File(Arc<str>),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Offset { partition, offset } => write!(f, "partition {partition}, offset {offset}"),
            Self::Line(file, line) => write!(f, "{file}, line {line}"),
            Self::Row(file, row) => write!(f, "{file}, row {row}"),
            Self::File(file) => f.write_str(file),
        }
    }
}

/// The records of a delivery that cannot be written, and why.
pub type Rejects = std::collections::BTreeMap<Place, Error>;
