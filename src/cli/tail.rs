//! `tail`: prints a table's changes as they are committed.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::args::TailArgs;
use super::console::Console;
use crate::error::{Kind, Result, Within, err, optional};
use crate::inspect::{Rows, changes_to_apply};
use crate::job::Job;
use crate::scan::{Position, Scan, Start, as_stream};
use crate::table::Table;
use crate::write::Context;

#[derive(Serialize, Deserialize)]
struct Saved {
    table: String,
    #[serde(flatten)]
    position: Position,
}

fn load(path: &Path, table: &Table) -> Result<Option<Position>> {
    let Some(content) = optional(std::fs::read(path).within(path.display()))? else { return Ok(None) };
    match serde_json::from_slice::<Saved>(&content) {
        Ok(saved) if saved.table == table.config.name => Ok(Some(saved.position)),
        _ => {
            Err(err!(Invalid, "{} is not a position in {}", path.display(), table.config.name)
                .hint("give another file"))
        }
    }
}

struct Tail {
    args: TailArgs,
    table: Arc<Table>,
    job: Job,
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
        let Some(path) = self.args.position.as_ref().filter(|_| self.saved.as_ref() != Some(&self.position)) else {
            return Ok(());
        };
        let write = || {
            let mut draft = tempfile::NamedTempFile::new_in(std::path::absolute(path)?.with_file_name(""))?;
            serde_json::to_writer(
                &mut draft,
                &Saved { table: self.table.config.name.clone(), position: self.position.clone() },
            )?;
            writeln!(draft)?;
            draft.as_file().sync_all()?;
            draft.persist(path).map_err(|error| error.error)
        };
        write().within(path.display())?;
        self.saved = Some(self.position.clone());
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
    let saved = args.position.as_ref().map(|path| load(path, &table)).transpose()?.flatten();
    let start = args.since.clone().map_or(Start::Latest, Start::After);
    let position = saved.clone().map_or_else(|| Position::at(&table, &start), Ok)?;
    let mut tail = Tail { args, table, job: context.job.clone(), position, saved, rows: None, has_ended: false };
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
