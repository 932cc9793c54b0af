//! Following a table: which commits a reader has not seen yet.
//!
//! Commits do not finish in the order of their times, and before version 8 nothing records when they did. So a
//! position is no single time: it lists the commits that were read, back to the oldest that could still be joined.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use super::Source;
use crate::error::Result;
use crate::format::{Instant, InstantTime};
use crate::job::Job;
use crate::table::{Snapshot, Table};

/// A writer chooses its time a moment before it shows on the timeline, so this many recent commits stay listed.
const RECENT_COMMITS: usize = 8;
const STREAM_KEY: &str = "lakedeck.stream";

/// The schema of rows that never end. Among them, an empty batch says that no more have come yet.
pub fn as_stream(schema: &Schema) -> SchemaRef {
    Arc::new(schema.clone().with_metadata(HashMap::from([(STREAM_KEY.into(), String::new())])))
}

pub fn is_stream(schema: &Schema) -> bool {
    schema.metadata().contains_key(STREAM_KEY)
}

#[derive(Debug, Clone)]
pub enum Start {
    /// With the latest write's rows.
    Latest,
    /// As an incremental read begins.
    After(InstantTime),
    /// As Flink's start commit, which is included.
    From(InstantTime),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// Every commit before this has been read.
    from: InstantTime,
    read: BTreeSet<InstantTime>,
}

/// The commits after a position.
pub struct Increment {
    pub commits: Vec<Instant>,
    pub position: Position,
    snapshot: Arc<Snapshot>,
}

impl Position {
    pub fn at(table: &Table, start: &Start) -> Result<Self> {
        let (mut writes, mut latest) = (table.timeline.iter().collect(), None);
        let bound = match start {
            Start::After(time) => Some(table.incremental_bound(time)?),
            Start::From(time) => Some(time.clone()),
            Start::Latest => None,
        };
        match &bound {
            Some(bound) => writes = table.instants_reaching_back_to(bound)?,
            None => {
                for write in table.timeline.completed_writes().rev() {
                    if !table.commit(write)?.is_service() {
                        latest = Some(&write.time);
                        break;
                    }
                }
            }
        }
        let is_due = |write: &&Instant| match start {
            Start::Latest => latest.is_some_and(|latest| write.time >= *latest),
            Start::After(_) => Some(write.completion_or_time()) > bound.as_ref(),
            Start::From(time) => write.time >= *time,
        };
        writes.retain(|write: &&Instant| write.is_completed_write());
        let (due, read): (Vec<&Instant>, Vec<&Instant>) = writes.into_iter().partition(is_due);
        let all = Self { from: InstantTime::default(), read: read.iter().map(|write| write.time.clone()).collect() };
        let mut position = all.trimmed(table, due.first().map(|write| &write.time));
        if let Start::From(time) = start {
            position.from = position.from.max(time.clone());
        }
        Ok(position)
    }

    /// Whether the table has any of the commits that were read, or none was.
    pub fn is_in(&self, table: &Table) -> Result<bool> {
        Ok(self.read.is_empty() || table.all_instants()?.iter().any(|instant| self.read.contains(&instant.time)))
    }

    fn trimmed(mut self, table: &Table, first_due: Option<&InstantTime>) -> Self {
        let recent = self.read.iter().rev().take(RECENT_COMMITS).next_back();
        let pending = table.timeline.pending().find(|instant| instant.action.is_write()).map(|instant| &instant.time);
        let floor = recent.map(|recent| [pending, first_due].into_iter().flatten().fold(recent, Ord::min).clone());
        self.from = self.from.max(floor.unwrap_or_default());
        Self { read: self.read.split_off(&self.from), ..self }
    }

    pub fn next(&self, table: &Arc<Table>, job: &Job) -> Result<Increment> {
        let snapshot = Snapshot::latest(table)?;
        let instants = if table.timeline.is_before_start(&self.from) {
            table.all_instants()?
        } else {
            table.timeline.iter().collect()
        };
        let is_new = |write: &&Instant| {
            write.is_completed_write()
                && write.time >= self.from
                && !self.read.contains(&write.time)
                && snapshot.sees(&write.time)
        };
        let (commits, mut position) = (instants.into_iter().filter(is_new).cloned().collect::<Vec<_>>(), self.clone());
        for gone in position.read.extract_if(.., |time| !table.timeline.is_committed(time)) {
            job.notice(format!("the commit {gone} was rolled back after it had been read"));
        }
        position.read.extend(commits.iter().map(|write| write.time.clone()));
        Ok(Increment { position: position.trimmed(table, None), commits, snapshot })
    }
}

impl Increment {
    /// The rows that the commits wrote, as they are now. A service keeps its rows' commit times, so it repeats none.
    pub fn source(&self) -> Result<Arc<Source>> {
        Source::of_commits(self.snapshot.clone(), &self.commits.iter().collect::<Vec<_>>(), false)
    }

    /// The table before the commits and after them.
    pub fn sides(&self) -> Result<[Arc<Snapshot>; 2]> {
        let hidden = self.commits.iter().map(|write| write.time.clone()).collect();
        Ok([Snapshot::before(&self.snapshot.table, hidden)?, self.snapshot.clone()])
    }
}
