//! `tail`: prints a table's changes as they are committed.

use std::sync::Arc;

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::args::TailArgs;
use super::console::Console;
use crate::error::{Kind, Result, err, optional};
use crate::inspect::{Rows, changes_to_apply};
use crate::job::Job;
use crate::scan::{Position, Scan, Start, as_stream};
use crate::storage::{Put, Storage};
use crate::table::Table;
use crate::write::Context;

#[derive(Serialize, Deserialize)]
struct Saved {
    table: String,
    #[serde(default)]
    location: Option<String>,
    #[serde(flatten)]
    position: Position,
}

/// A file that keeps a position, on any store.
struct PositionFile {
    folder: Storage,
    name: String,
}

impl PositionFile {
    fn at(location: &str) -> Result<Self> {
        let file = Storage::open(location)?;
        let (folder, name) = file.parent().ok_or_else(|| err!(Usage, "--position needs a file's name"))?;
        // A mistyped folder would start the stream anew.
        if folder.is_local() && !folder.exists("")? {
            return Err(err!(NotFound, "{} is not a folder", folder.location()).hint("create it, or check --position"));
        }
        Ok(Self { folder, name: name.into() })
    }

    fn load(&self, table: &Table) -> Result<Option<Position>> {
        let Some(content) = optional(self.folder.read(&self.name))? else { return Ok(None) };
        // Tables can share a name, and a table can be moved.
        let is_here =
            |saved: &Saved| saved.location.as_ref().is_none_or(|location| *location == table.storage.location());
        match serde_json::from_slice::<Saved>(&content) {
            Ok(saved) if saved.table == table.config.name && (is_here(&saved) || saved.position.is_in(table)?) => {
                Ok(Some(saved.position))
            }
            _ => Err(err!(
                Invalid,
                "{} is not a position in {}",
                self.folder.locate(&self.name),
                table.storage.location()
            )
            .hint("give another file")),
        }
    }

    fn save(&self, table: &Table, position: &Position) -> Result<()> {
        let saved = Saved {
            table: table.config.name.clone(),
            location: Some(table.storage.location()),
            position: position.clone(),
        };
        self.folder.put(&self.name, serde_json::to_string(&saved)? + "\n", Put::Replace)
    }
}

struct Tail {
    args: TailArgs,
    table: Arc<Table>,
    job: Job,
    file: Option<PositionFile>,
    /// Where the rows in hand lead, and where the last that were printed did.
    position: Position,
    saved: Option<Position>,
    rows: Option<Rows>,
    has_ended: bool,
}

impl Tail {
    fn look(&mut self) -> Result<()> {
        let increment = self.position.next(&self.table, &self.job)?;
        self.rows = Some(if self.args.changes {
            let [old, new] = increment.sides()?;
            let columns = new.schema()?.arrow.clone();
            changes_to_apply(old, new, columns, &self.job)?
        } else {
            let source = increment.source()?;
            (source.schema.clone(), Scan::plan(&source, source.schema.clone(), Vec::new(), false, &self.job)?.read())
        });
        self.position = increment.position;
        Ok(())
    }

    fn save(&mut self) -> Result<()> {
        if let Some(file) = self.file.as_ref().filter(|_| self.saved.as_ref() != Some(&self.position)) {
            file.save(&self.table, &self.position)?;
            self.saved = Some(self.position.clone());
        }
        Ok(())
    }

    /// `None` at the end, and when the columns change. A batch is asked for only when the one before is printed.
    fn next(&mut self, shown: &arrow::datatypes::Schema) -> Result<Option<RecordBatch>> {
        while self.rows.is_none() {
            self.save()?;
            self.has_ended =
                self.args.once || self.job.sleep(self.args.interval).is_err_and(|error| error.kind == Kind::Cancelled);
            if self.has_ended {
                return Ok(None);
            }
            let now = self.table.reload()?;
            if std::mem::replace(&mut self.table, now).timeline != self.table.timeline {
                self.look()?;
            }
        }
        let Some((schema, batches)) = self.rows.as_mut().filter(|(schema, _)| schema.fields() == shown.fields()) else {
            return Ok(None);
        };
        let pause = RecordBatch::new_empty(schema.clone());
        let next = batches.find(|batch| batch.as_ref().map_or(true, |batch| batch.num_rows() > 0)).transpose()?;
        Ok(Some(next.unwrap_or_else(|| {
            self.rows = None;
            pause
        })))
    }
}

pub fn run(context: &Context, args: TailArgs, console: &Console) -> Result<()> {
    let table = super::browse::open(context, &args.table)?;
    let file = args.position.as_deref().map(PositionFile::at).transpose()?;
    let saved = file.as_ref().map(|file| file.load(&table)).transpose()?.flatten();
    let start = args.since.clone().map_or(Start::Latest, Start::After);
    let position = saved.clone().map_or_else(|| Position::at(&table, &start), Ok)?;
    let mut tail = Tail { args, table, job: context.job.clone(), file, position, saved, rows: None, has_ended: false };
    // Before any row, so that a crash in the first increment does not move the start.
    tail.save()?;
    tail.look()?;
    let tail = Arc::new(Mutex::new(tail));
    loop {
        let Some(schema) = tail.lock().rows.as_ref().map(|(schema, _)| as_stream(schema)) else { return Ok(()) };
        let (shared, shown) = (tail.clone(), schema.clone());
        console.print_rows((
            schema.clone(),
            Box::new(std::iter::from_fn(move || shared.lock().next(&shown).transpose())),
        ))?;
        // With the same columns in hand, whoever read the rows has gone.
        let tail = tail.lock();
        if tail.has_ended || tail.rows.as_ref().is_some_and(|(next, _)| next.fields() == schema.fields()) {
            return Ok(());
        }
    }
}
