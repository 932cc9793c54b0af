//! A watched folder. Each file is ingested once, when it has stopped changing.
//!
//! Hudi Streamer's position is the newest modification time, which misses a file that is moved in with an older one.
//! So the checkpoint also lists the files that are done, and the time serves only when the two take turns.

use std::collections::{BTreeSet, HashMap};
use std::io::BufRead;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{Delivery, Message, Part, Place, Source};
use crate::connect::files::is_hidden;
use crate::connect::{InputFile, json};
use crate::error::{Result, Within, err};
use crate::job::Job;
use crate::storage::{Entry, Storage, url_parts};
use crate::write::checkpoint::{self, Checkpoint, POSITION_KEYS};

const FILES_KEY: &str = "lakedeck.checkpoint.files";
/// Whose files those are. When another folder takes over, they are kept under `FILES_KEY` with this added.
const FOLDER_KEY: &str = "lakedeck.checkpoint.folder";
/// A file must stay as it is for this long.
const QUIET: Duration = Duration::from_secs(1);
const UNFINISHED: [&str; 6] = [".tmp", ".part", ".partial", ".crdownload", ".filepart", "._COPYING_"];
const FILES_MAX: usize = 500;

pub struct Folder {
    storage: Storage,
    is_feed: bool,
    /// Whether this is a folder that was moved, if the user has said.
    skips_lookalikes: Option<bool>,
    /// Since when each waiting file has been as it is.
    waiting: HashMap<u64, Instant>,
    /// The files that waited at the first call.
    goal: Option<BTreeSet<u64>>,
}

fn fingerprint(file: &Entry) -> u64 {
    twox_hash::XxHash64::oneshot(0, format!("{}/{}/{}", file.name, file.size, file.modified_ms).as_bytes())
}

fn fingerprints(list: &str) -> BTreeSet<u64> {
    let bytes = list.split_once(':').and_then(|(_, list)| BASE64_STANDARD.decode(list).ok()).unwrap_or_default();
    bytes.as_chunks().0.iter().copied().map(u64::from_be_bytes).collect()
}

impl Folder {
    pub fn watch(
        storage: Storage,
        table: &Storage,
        is_feed: bool,
        dead_letters: Option<&str>,
        skips_lookalikes: Option<bool>,
    ) -> Result<Self> {
        let (folder, table) = (storage.location(), table.location());
        if !storage.can_swap() && !storage.stat("")?.is_some_and(|entry| entry.is_dir) {
            return Err(err!(NotFound, "{folder} is not a folder").hint("create it, or check the path"));
        }
        let holds =
            |outer: &str, inner: &str| format!("{inner}/").starts_with(&format!("{}/", outer.trim_end_matches('/')));
        if holds(&folder, &table) || holds(&table, &folder) {
            return Err(
                err!(Invalid, "the watched folder and the table lie one inside the other").hint("keep them apart")
            );
        }
        if let Some(file) = dead_letters
            && holds(&folder, &Storage::open(file)?.location())
        {
            return Err(err!(Invalid, "the dead-letter file lies in the watched folder").hint("keep them apart"));
        }
        Ok(Self { storage, is_feed, skips_lookalikes, waiting: HashMap::new(), goal: None })
    }

    fn id(&self) -> String {
        let location = self.storage.location();
        format!(
            "{:x}",
            twox_hash::XxHash64::oneshot(0, url_parts(&location).map_or(&*location, |(_, rest)| rest).as_bytes())
        )
    }

    fn done(&self, after: &Checkpoint, files: &[Entry]) -> Result<BTreeSet<u64>> {
        let position = checkpoint::value(after, POSITION_KEYS).unwrap_or("earliest");
        // The list names the position that it goes with, since a commit by Streamer leaves an older list behind.
        if after.get(FILES_KEY).and_then(|text| text.split_once(':')).is_some_and(|(at, _)| at == position) {
            let is_last = after.get(FOLDER_KEY).is_none_or(|last| *last == self.id());
            let own = after.get(&if is_last { FILES_KEY.into() } else { format!("{FILES_KEY}.{}", self.id()) });
            return own.map_or_else(|| self.done_elsewhere(after, files), |list| Ok(fingerprints(list)));
        }
        let through_ms: i64 = if position == "earliest" { Ok(i64::MIN) } else { position.parse() }.map_err(|_| {
            err!(Invalid, "the checkpoint {position} is not a position in a folder")
                .hint("to start over, add --checkpoint earliest, or give a modification time in milliseconds")
        })?;
        Ok(files.iter().filter(|file| file.modified_ms <= through_ms).map(fingerprint).collect())
    }

    /// A folder that is new to the table may be a known one that was moved, or only have files that look alike.
    fn done_elsewhere(&self, after: &Checkpoint, files: &[Entry]) -> Result<BTreeSet<u64>> {
        let lists = after.iter().filter(|(key, _)| key.starts_with(FILES_KEY));
        let done: BTreeSet<u64> = lists.flat_map(|(_, list)| fingerprints(list)).collect();
        match (self.skips_lookalikes, files.iter().find(|file| done.contains(&fingerprint(file)))) {
            (Some(true), _) => Ok(done),
            (None, Some(alike)) => Err(err!(
                Blocked,
                "{} has the name, size and time of a file that was ingested from another folder",
                self.storage.locate(&alike.name)
            )
            .hint("add --lookalikes skip if that folder was moved here, or else --lookalikes ingest")),
            _ => Ok(BTreeSet::new()),
        }
    }

    /// JSON Lines become messages, so that one bad line spoils no other.
    fn part(&self, entry: &Entry, bytes_max: usize) -> Result<Part> {
        let file = InputFile::stored(&self.storage, entry)?;
        let name = Arc::<str>::from(file.name.as_str());
        let lines = || -> Result<_> {
            let numbered = file.text().within(&name)?.split(b'\n').zip(1..);
            Ok(numbered.filter(|(line, _)| !line.as_ref().is_ok_and(|line| line.trim_ascii().is_empty())))
        };
        let is_object = |line: &[u8]| {
            line.trim_ascii().starts_with(b"{") && serde_json::from_slice::<serde::de::IgnoredAny>(line).is_ok()
        };
        let is_named_so = [".jsonl", ".ndjson"].iter().any(|end| name.ends_with(end));
        let has_lines = (self.is_feed || entry.size <= bytes_max as u64)
            && (file.text()?.fill_buf()?.trim_ascii().starts_with(b"{") || is_named_so)
            && lines()?.take(if is_named_so { 8 } else { 1 }).any(|(line, _)| line.is_ok_and(|line| is_object(&line)));
        if has_lines {
            let message = |(line, number): (std::io::Result<Vec<u8>>, u64)| {
                Ok(Message { place: Place::Line(name.clone(), number), value: line.within(&name)?.into() })
            };
            return lines()?.map(message).collect::<Result<_>>().map(Part::Messages);
        }
        Ok(match self.is_feed.then(|| json::rows(&file)) {
            Some(Ok(rows)) => {
                let message = |(value, row)| Message { place: Place::Row(name.clone(), row), value };
                Part::Messages(rows.into_iter().zip(1..).map(message).collect())
            }
            _ => Part::File(file),
        })
    }
}

impl Source for Folder {
    fn next(&mut self, after: &Checkpoint, bytes_max: usize, job: &Job) -> Result<Option<Delivery>> {
        let mut files = self.storage.list_deep("")?;
        files.retain(|file| {
            file.size > 0 && !is_hidden(&file.name) && !UNFINISHED.iter().any(|end| file.name.ends_with(end))
        });
        files.sort_by(|a, b| (a.modified_ms, &a.name).cmp(&(b.modified_ms, &b.name)));
        let done = self.done(after, &files)?;
        let (old, new): (Vec<&Entry>, Vec<&Entry>) = files.iter().partition(|file| done.contains(&fingerprint(file)));
        let since = |id| (id, self.waiting.get(&id).copied().unwrap_or_else(Instant::now));
        self.waiting = new.iter().copied().map(fingerprint).map(since).collect();
        let goal = self.goal.get_or_insert_with(|| self.waiting.keys().copied().collect());
        // A file that changed while it waited is still owed, under its new fingerprint.
        if goal.iter().any(|id| !self.waiting.contains_key(id) && !done.contains(id)) {
            *goal = self.waiting.keys().copied().collect();
        }
        goal.retain(|id| self.waiting.contains_key(id));

        // An object appears whole. Elsewhere a file may still be being written.
        let is_quiet = |file: &Entry| self.storage.can_swap() || self.waiting[&fingerprint(file)].elapsed() >= QUIET;
        let mut bytes = 0;
        let has_room = |file: &&&Entry| {
            bytes += file.size;
            bytes - file.size < bytes_max as u64
        };
        let taken: Vec<&Entry> =
            new.iter().filter(|file| is_quiet(file)).take(FILES_MAX).take_while(has_room).copied().collect();
        if taken.is_empty() {
            return Ok(None);
        }
        let done: BTreeSet<u64> = old.iter().chain(&taken).copied().map(fingerprint).collect();
        goal.retain(|id| !done.contains(id));
        let first_left = new.iter().find(|file| !done.contains(&fingerprint(file)));
        let through_ms = first_left.map_or(files[files.len() - 1].modified_ms, |file| file.modified_ms - 1);
        let list = BASE64_STANDARD.encode(done.iter().flat_map(|id| id.to_be_bytes()).collect::<Vec<_>>());
        let mut checkpoint = after.clone();
        checkpoint::set(&mut checkpoint, POSITION_KEYS, &through_ms.to_string());
        let last_files = checkpoint.insert(FILES_KEY.into(), format!("{through_ms}:{list}"));
        if let Some((last, files)) = checkpoint.insert(FOLDER_KEY.into(), self.id()).zip(last_files)
            && last != self.id()
        {
            checkpoint.insert(format!("{FILES_KEY}.{last}"), files);
            // Emptied, since a commit takes over the keys that it lacks.
            checkpoint.insert(format!("{FILES_KEY}.{}", self.id()), String::new());
        }
        let parts = self.storage.map(&taken, |file| job.check().and_then(|()| self.part(file, bytes_max)))?;
        Ok(Some(Delivery { parts, checkpoint }))
    }

    fn has_caught_up(&self) -> bool {
        self.goal.as_ref().is_some_and(BTreeSet::is_empty)
    }
}
