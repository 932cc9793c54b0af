//! What every command shares of the terminal: rows, messages, the progress bar, questions and Ctrl-C.

use std::io::{BufWriter, IsTerminal, Write};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;

use super::args;
use crate::connect::export::{Format, cell_texts, write_rows};
use crate::engine::Outcome;
use crate::error::{Error, Result};
use crate::inspect::{Rows, rows_of};
use crate::job::Job;
use crate::listing::Listing;
use crate::services::Preview;
use crate::text::{printable, printable_lines};

/// Quicker work shows no bar.
const PROGRESS_DELAY: Duration = Duration::from_millis(400);
const PLAN_ROWS_SHOWN: usize = 20;

#[derive(Clone)]
pub struct Console(Arc<Shared>);

struct Shared {
    format: Option<args::Format>,
    /// What Ctrl-C cancels.
    job: Mutex<Job>,
    bar: Mutex<Bar>,
}

struct Bar {
    shown: Option<ProgressBar>,
    /// `None` while rows or a question are on the screen.
    busy_since: Option<Instant>,
}

/// A closed stderr must not stop the work.
pub fn say(text: &str) {
    let _ = writeln!(std::io::stderr(), "{}", printable_lines(text));
}

pub fn report(error: &Error) {
    say(&format!("error: {}", error.message));
    error.hint.iter().flat_map(|hint| hint.lines()).for_each(|line| say(&format!("hint: {line}")));
}

impl Console {
    pub fn start(format: Option<args::Format>, job: &Job) -> Self {
        let shared = Arc::new(Shared {
            format,
            job: Mutex::new(job.clone()),
            bar: Mutex::new(Bar { shown: None, busy_since: Some(Instant::now()) }),
        });
        let interrupted = Arc::downgrade(&shared);
        // The first signal undoes the work in hand. A second leaves that to the next writer.
        let _ = ctrlc::set_handler(move || match interrupted.upgrade().map(|shared| shared.job.lock().clone()) {
            Some(job) if !job.is_cancelled() => job.cancel(),
            _ => std::process::exit(130),
        });
        if std::io::stderr().is_terminal() {
            let watched = Arc::downgrade(&shared);
            std::thread::spawn(move || draw_progress(&watched));
        }
        Self(shared)
    }

    /// Makes a fresh job the one that is shown and that Ctrl-C cancels.
    pub fn next_job(&self) -> Job {
        self.pause();
        *self.0.job.lock() = Job::default();
        self.0.bar.lock().busy_since = Some(Instant::now());
        self.job()
    }

    pub fn job(&self) -> Job {
        self.0.job.lock().clone()
    }

    /// Clears the progress bar, and prints the notices so far.
    pub fn pause(&self) {
        self.0.pause();
    }

    pub fn resume(&self) {
        self.0.bar.lock().busy_since = Some(Instant::now());
    }

    pub fn format(&self) -> Option<Format> {
        self.0.format.map(|format| [Format::Table, Format::Csv, Format::Json, Format::JsonLines][format as usize])
    }

    pub fn is_for_people(&self) -> bool {
        self.format().is_none_or(|format| format == Format::Table)
    }

    pub fn print_rows(&self, (schema, batches): Rows) -> Result<u64> {
        self.pause();
        // A query that fails at once prints no header.
        let mut batches = batches.peekable();
        batches.next_if(Result::is_err).transpose()?;
        let (console, is_stream) = (self.clone(), crate::scan::is_stream(&schema));
        let batches = batches.inspect(move |_| {
            if is_stream {
                console.pause();
            }
        });
        let mut out = BufWriter::with_capacity(
            if is_stream { 0 } else { 1 << 16 },
            Stdout { is_terminal: std::io::stdout().is_terminal(), is_closed: false, partial: Vec::new() },
        );
        let written = write_rows(self.format().unwrap_or(Format::Table), &schema, Box::new(batches), &mut out);
        self.pause();
        // Whoever closed the pipe, such as `head`, has all the rows they want.
        if out.get_ref().is_closed { Ok(0) } else { written }
    }

    pub fn print(&self, batch: RecordBatch) -> Result<()> {
        self.print_rows(rows_of(batch)).map(drop)
    }

    /// For people, a line for each column of a single row.
    pub fn print_record(&self, record: RecordBatch) -> Result<()> {
        if !self.is_for_people() {
            return self.print(record);
        }
        let mut lines = Vec::new();
        for (field, column) in record.schema_ref().fields().iter().zip(record.columns()) {
            let items =
                arrow::array::AsArray::as_list_opt::<i32>(column).map_or_else(|| column.clone(), |list| list.value(0));
            let texts: Vec<String> = cell_texts(field, &items)?.into_iter().flatten().collect();
            let values = if texts.len() > 4 { texts } else { vec![texts.join(", ")] };
            lines.extend(values.into_iter().enumerate().map(|(index, value)| {
                (if index == 0 { field.name().replace('_', " ") } else { String::new() }, value)
            }));
        }
        self.print(Listing::of(&lines).text("property", |line| &line.0).text("value", |line| &line.1).finish())
    }

    pub fn print_text(&self, text: &str) {
        let _ = writeln!(std::io::stdout(), "{}", printable_lines(text));
    }

    /// The plan on stderr, with its first rows if `details`.
    pub fn show_plan(&self, preview: &Preview, details: bool) {
        self.pause();
        say(&printable(&preview.title));
        preview.facts.iter().for_each(|fact| say(&format!("  {}", printable(fact))));
        if details {
            let (schema, rows) = rows_of(preview.details.slice(0, preview.details.num_rows().min(PLAN_ROWS_SHOWN)));
            let _ = write_rows(Format::Table, &schema, rows, &mut std::io::stderr());
            if preview.details.num_rows() > PLAN_ROWS_SHOWN {
                say(&format!(
                    "... and {} more; --dry-run lists them all",
                    preview.details.num_rows() - PLAN_ROWS_SHOWN
                ));
            }
        }
    }

    pub fn confirm(&self, preview: &Preview) -> Result<bool> {
        self.show_plan(preview, true);
        let answer = rustyline::DefaultEditor::with_config(
            rustyline::Config::builder().behavior(rustyline::Behavior::PreferTerm).build(),
        )
        .and_then(|mut editor| editor.readline("Go ahead? [y/N] "));
        self.resume();
        Ok(answer.is_ok_and(|answer| ["y", "yes"].contains(&answer.trim().to_lowercase().as_str())))
    }

    /// A dry run's plans go to stdout as rows.
    pub fn conclude(&self, outcome: &Outcome) -> Result<()> {
        for preview in &outcome.planned {
            self.show_plan(preview, false);
            self.print(preview.details.clone())?;
        }
        self.pause();
        self.0.job.lock().executors().iter().for_each(|line| say(&printable(line)));
        say(&if outcome.planned.is_empty() { outcome.message() } else { "dry run: nothing was changed".into() });
        Ok(())
    }
}

impl Shared {
    fn pause(&self) {
        let mut bar = self.bar.lock();
        bar.busy_since = None;
        bar.shown.take().inspect(|shown| shown.finish_and_clear());
        self.job.lock().take_notices().iter().for_each(|notice| say(&format!("note: {}", printable(notice))));
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        self.pause();
    }
}

fn draw_progress(shared: &Weak<Shared>) {
    while let Some(shared) = shared.upgrade() {
        let progress = shared.job.lock().progress();
        let mut bar = shared.bar.lock();
        if bar.busy_since.is_some_and(|since| since.elapsed() > PROGRESS_DELAY) && !progress.stage.is_empty() {
            let shown = bar.shown.get_or_insert_with(ProgressBar::no_length);
            let template = if progress.total > 0 {
                "{msg} {bar:30} {human_pos}/{human_len} {elapsed}"
            } else {
                "{msg} {spinner} {human_pos} {elapsed}"
            };
            shown.set_style(ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()));
            shown.set_length(progress.total);
            shown.set_position(progress.done);
            shown.set_message(progress.stage);
        }
        drop(bar);
        drop(shared);
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// On a terminal, no format may pass a value's escape sequences through.
struct Stdout {
    is_terminal: bool,
    is_closed: bool,
    /// The start of a line, held back so that no character is split.
    partial: Vec<u8>,
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        let written = if self.is_terminal {
            self.partial.extend_from_slice(bytes);
            let lines: Vec<u8> =
                self.partial.drain(..memchr::memrchr(b'\n', &self.partial).map_or(0, |last| last + 1)).collect();
            std::io::stdout().write_all(printable_lines(&String::from_utf8_lossy(&lines)).as_bytes())
        } else {
            std::io::stdout().write_all(bytes)
        };
        written
            .inspect_err(|error| self.is_closed |= error.kind() == std::io::ErrorKind::BrokenPipe)
            .map(|()| bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        let rest = printable_lines(&String::from_utf8_lossy(&std::mem::take(&mut self.partial))).to_string();
        std::io::stdout()
            .write_all(rest.as_bytes())
            .and_then(|()| std::io::stdout().flush())
            .inspect_err(|error| self.is_closed |= error.kind() == std::io::ErrorKind::BrokenPipe)
    }
}
