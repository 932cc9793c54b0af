//! Ingestion: each delivery of a source is one commit, which also holds where the source then stands.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::thread::ScopedJoinHandle;
use std::time::{Duration, Instant};

use super::{Engine, Outcome};
use crate::connect::ingest::{DeadLetters, Decoder, Delivery, FeedTarget, Part, Place, Rejects, Source};
use crate::error::{Error, Kind, Result, err, optional};
use crate::format::merge_rule::{Fill, MergeRule};
use crate::format::options::{self, Options};
use crate::format::properties::split_list;
use crate::storage::Storage;
use crate::table::Snapshot;
use crate::text::count;
use crate::write::checkpoint::{self, Checkpoint, POSITION_KEYS, RESET_KEYS};
use crate::write::{Addressing, Operation, Request, metadata};

const DELIVERY_BYTES_MAX: usize = 128 << 20;
const IDLE: Duration = Duration::from_millis(200);
const SOURCE_TABLE_KEY: &str = "lakedeck.checkpoint.source.table";

pub struct Ingestion {
    pub source: Box<dyn Source>,
    pub decoder: Decoder,
    pub operation: Operation,
    /// Stops when the source has caught up.
    pub is_once: bool,
    /// The least time between two commits, unless the source is behind.
    pub interval: Duration,
    /// A position to go on from instead of the stored one. Given again, it is not obeyed again.
    pub reset: Option<String>,
    pub dead_letters: Option<DeadLetters>,
}

impl Engine {
    /// Runs until it is cancelled, or has caught up. `report` hears of each commit.
    pub fn ingest(&self, storage: &Storage, mut ingestion: Ingestion, report: &(dyn Fn(&str) + Sync)) -> Result<()> {
        self.context.check_may_change()?;
        let beside = Self { context: self.context.for_job(&self.context.job), ..self.clone() };
        let keep_up = || {
            let mut outcome = Outcome::default();
            let done = beside.after_write(storage, &mut outcome);
            if !outcome.applied.is_empty() {
                report(&outcome.message());
            }
            done.map_err(|error| match error.kind {
                Kind::Cancelled => error,
                _ => Error { kind: Kind::AfterCommit, ..error }.within("the records were committed, but then"),
            })
        };
        let finished = std::thread::scope(|scope| {
            let (mut upkeep, mut is_owed) = (None::<ScopedJoinHandle<Result<()>>>, false);
            let join = |thread: ScopedJoinHandle<Result<()>>| {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            let (mut stored, job) = (self.stored_checkpoint(storage)?, &self.context.job);
            // Until some record has a row, there is no table to keep the position in.
            let mut passed = None;
            loop {
                let began = Instant::now();
                let from = passed.clone().unwrap_or_else(|| starting_point(&stored, ingestion.reset.as_deref()));
                let bytes_max = (self.context.memory_bytes / 8).min(DELIVERY_BYTES_MAX);
                let delivery = ingestion.source.next(&from, bytes_max, job)?;
                let mut is_behind = delivery.as_ref().is_some_and(|delivery| is_large(delivery, bytes_max));
                let mut is_done = ingestion.is_once && ingestion.source.has_caught_up();
                if let Some(delivery) = &delivery {
                    let outcome = self.commit_delivery(storage, &mut ingestion, delivery, &stored)?;
                    let has_committed = outcome.as_ref().map(|outcome| outcome.instant().is_some());
                    report(
                        &outcome.map_or("another writer moved the checkpoint; going on from there".into(), |done| {
                            done.message()
                        }),
                    );
                    stored = self.stored_checkpoint(storage)?;
                    passed = (has_committed == Some(false)).then(|| delivery.checkpoint.clone());
                    is_owed |= has_committed == Some(true);
                    (is_behind, is_done) = (is_behind || has_committed.is_none(), is_done && has_committed.is_some());
                }
                // A failure here loses nothing, and the next round tries again.
                let ended = upkeep.take_if(|thread| is_done || thread.is_finished()).map(join).transpose();
                match ended {
                    Err(error) if is_done && !is_owed => return Err(error),
                    Err(error) if !is_done => report(&format!("error: {error}")),
                    _ => {}
                }
                if is_done {
                    return if is_owed { keep_up() } else { Ok(()) };
                }
                if upkeep.is_none() && std::mem::take(&mut is_owed) {
                    // The metadata table is only compacted while nothing is pending, which is now.
                    metadata::upkeep(&self.context, &self.open(storage)?)?;
                    upkeep = Some(scope.spawn(keep_up));
                }
                job.start_stage("", 0);
                match (delivery.is_some(), ingestion.is_once) {
                    (true, is_once) if is_once || is_behind => {}
                    (true, _) => job.sleep(ingestion.interval.saturating_sub(began.elapsed()))?,
                    (false, true) => job.sleep(IDLE)?,
                    (false, false) => job.sleep(ingestion.interval.clamp(IDLE, 5 * IDLE))?,
                }
            }
        });
        match finished {
            Err(error) if error.kind == Kind::Cancelled && !ingestion.is_once => Ok(()),
            other => other,
        }
    }

    fn stored_checkpoint(&self, storage: &Storage) -> Result<Checkpoint> {
        optional(self.open(storage))?.map_or(Ok(Checkpoint::new()), |table| checkpoint::latest(&table))
    }

    fn feed_target(&self, snapshot: Option<&Arc<Snapshot>>) -> Result<FeedTarget> {
        let given = |name| self.context.options.get(name).map(split_list).unwrap_or_default();
        let mut target = FeedTarget {
            key_fields: given(options::RECORD_KEY),
            ordering_fields: given(options::ORDERING),
            has_local_keys: self
                .context
                .options
                .get(options::INDEX_TYPE)
                .is_some_and(|index| !index.to_uppercase().starts_with("GLOBAL_")),
            ..FeedTarget::default()
        };
        if let Some(snapshot) = snapshot {
            let (config, addressing) = (&snapshot.table.config, Addressing::of(&self.context, snapshot)?);
            let rule = MergeRule::of(config)?;
            target = FeedTarget {
                key_fields: addressing.keys.fields,
                partition_fields: if addressing.is_global { Vec::new() } else { config.partition_fields.clone() },
                has_local_keys: self.context.options.text(config, options::INDEX_TYPE).is_some(),
                fills_unavailable: matches!(rule.fill, Fill::Unavailable(_)),
                follows_ordering: rule.ordering_is_binlog,
                ordering_fields: rule.ordering_fields,
            };
        } else if target.has_local_keys {
            target.partition_fields = given(options::PARTITION);
        }
        if target.key_fields.is_empty() {
            return Err(
                err!(Usage, "a change feed needs a table with a key").hint("give the source's primary key with --key")
            );
        }
        let is_position = |field: &String| ["_event_lsn", "_event_bin_file", "_event_pos"].contains(&field.as_str());
        target.follows_ordering |= !target.ordering_fields.is_empty() && target.ordering_fields.iter().all(is_position);
        Ok(target)
    }

    /// `None` if the table's checkpoint is no longer `stored`.
    fn commit_delivery(
        &self,
        storage: &Storage,
        ingestion: &mut Ingestion,
        delivery: &Delivery,
        stored: &Checkpoint,
    ) -> Result<Option<Outcome>> {
        let Ingestion { decoder, dead_letters, operation, .. } = ingestion;
        *decoder.source_table() = delivery.checkpoint.get(SOURCE_TABLE_KEY).cloned();
        let (is_feed, decoder) = (decoder.payload.is_feed(), RefCell::new(decoder));
        let engine = self.for_feed(storage, is_feed)?;
        let (rejects, places) = (RefCell::new(Rejects::new()), RefCell::new(Vec::new()));
        let (has_moved, is_void) = (Cell::new(false), Cell::new(false));
        loop {
            let (known, bad_rows) = (rejects.borrow().len(), Arc::default());
            let written = engine.write_only(storage, &|snapshot| {
                let now = snapshot.map_or(Ok(Checkpoint::new()), |snapshot| checkpoint::latest(&snapshot.table))?;
                has_moved.set(now != *stored);
                let target = if is_feed { engine.feed_target(snapshot)? } else { Default::default() };
                let (expected, mut decoder) = (engine.expected_columns(snapshot)?, decoder.borrow_mut());
                let decoded = if has_moved.get() {
                    Vec::new()
                } else {
                    decoder.decode(delivery, &expected, &target, &mut rejects.borrow_mut())?
                };
                if has_moved.get() || rejects.borrow().len() > known {
                    return Err(err!(Invalid, "the delivery must be planned again"));
                }
                if decoded.is_empty() && snapshot.is_none() {
                    is_void.set(true);
                    return Err(err!(Invalid, "no record has a row to create the table from"));
                }
                let mut checkpoint = delivery.checkpoint.clone();
                checkpoint.extend(decoder.source_table().clone().map(|name| (SOURCE_TABLE_KEY.into(), name)));
                let inputs;
                (inputs, *places.borrow_mut()) =
                    decoded.into_iter().map(|decoded| (decoded.input, decoded.place_of)).unzip();
                let bad_rows = Some(Arc::clone(&bad_rows));
                Ok(Request {
                    operation: *operation,
                    inputs,
                    ignores_ordering: is_feed && !target.follows_ordering,
                    fills_missing: true,
                    checkpoint,
                    bad_rows,
                    ..Request::default()
                })
            });
            let written =
                written.or_else(|error| if is_void.get() { Ok(Outcome::done(error.message)) } else { Err(error) });
            let mut rejects = rejects.borrow_mut();
            rejects.extend(bad_rows.lock().drain(..).map(|bad| (places.borrow()[bad.input](bad.row), bad.error)));
            if let Err(error) = &written
                && rejects.len() == known
            {
                rejects.extend(unreadable_file(delivery, error).map(|place| (place, error.clone())));
            }
            match (written, dead_letters.as_mut()) {
                (Err(_), _) if has_moved.get() => return Ok(None),
                (Err(_), Some(file)) if rejects.len() > known => file.add(&rejects, delivery)?,
                (Err(_), None) if rejects.len() > known => return Err(first_of(&rejects)),
                (Ok(mut outcome), Some(file)) if known > 0 => {
                    outcome
                        .applied
                        .extend(Outcome::done(format!("{} went to {}", count(known, "bad record"), file.name)).applied);
                    return Ok(Some(outcome));
                }
                (written, _) => return written.map(Some),
            }
        }
    }

    /// A database's key is unique in the whole table, and an event need not say where its row was.
    fn for_feed(&self, storage: &Storage, is_feed: bool) -> Result<Self> {
        let mut defaults = Options::default();
        if is_feed && self.context.options.get(options::PARTITION).is_some() && optional(self.open(storage))?.is_none()
        {
            defaults.set(options::INDEX_TYPE, "GLOBAL_SIMPLE")?;
        }
        Ok(Self { context: self.context.with_options(&defaults.with(&self.context.options)), ..self.clone() })
    }
}

fn starting_point(stored: &Checkpoint, reset: Option<&str>) -> Checkpoint {
    let mut from = stored.clone();
    if let Some(reset) = reset.filter(|reset| checkpoint::value(stored, RESET_KEYS) != Some(reset)) {
        from.remove(SOURCE_TABLE_KEY);
        [POSITION_KEYS, RESET_KEYS].into_iter().for_each(|keys| checkpoint::set(&mut from, keys, reset));
    }
    from
}

/// Whether more is likely to be waiting.
fn is_large(delivery: &Delivery, bytes_max: usize) -> bool {
    let bytes = |part: &Part| {
        if let Part::Messages(all) = part { all.iter().map(|message| message.value.len()).sum() } else { bytes_max }
    };
    delivery.parts.iter().map(bytes).sum::<usize>() > bytes_max / 8
}

/// A file can turn out to be damaged only while its rows are read, and then the error begins with its name.
fn unreadable_file(delivery: &Delivery, error: &Error) -> Option<Place> {
    let names =
        delivery.parts.iter().filter_map(|part| if let Part::File(file) = part { Some(&file.name) } else { None });
    let mut named =
        names.filter(|name| error.message.strip_prefix(*name).is_some_and(|rest| rest.starts_with([':', ','])));
    named
        .next()
        .filter(|_| matches!(error.kind, Kind::Invalid | Kind::Corrupt))
        .map(|name| Place::File(name.as_str().into()))
}

fn first_of(rejects: &Rejects) -> Error {
    let Some((place, error)) = rejects.first_key_value() else { return err!(Internal, "no record is bad") };
    let own = error
        .hint
        .iter()
        .filter(|hint| !hint.contains("nothing was written"))
        .map(|hint| format!("{hint}\n"))
        .collect::<String>();
    let hint =
        format!("{own}nothing of this batch was written; add --dead-letter FILE to set bad records aside and go on");
    Error { kind: Kind::Invalid, ..error.clone() }.within(place).hint(hint)
}
