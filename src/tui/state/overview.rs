//! A table's facts. The quick ones show at once, and the others as they are worked out.

use std::sync::Arc;

use super::picture::Sizes;
use super::{Document, Entry};
use crate::error::Result;
use crate::format::merge_rule::MergeRule;
use crate::inspect::{self, Overview, Usage};
use crate::sql::{Run, Session};
use crate::table::{Snapshot, Table};
use crate::text::{bytes, count, thousands};
use crate::tui::theme::Role;
use crate::tui::work::{Slot, Waker, apart, at_leisure, discard};

pub struct Figures {
    overview: Arc<Overview>,
    pub live_bytes: u64,
    logs: usize,
    pub sizes: Sizes,
}

#[derive(Default)]
pub struct Facts {
    pub text: Document,
    pub figures: Slot<Figures>,
    pub rows: Slot<u64>,
    pub usage: Slot<Usage>,
}

impl Facts {
    /// When the table merely moves on, the old figures stay until there are new ones.
    pub fn outdate(&mut self, has_only_moved: bool) {
        if has_only_moved {
            self.figures.outdate();
            self.usage.outdate();
        } else {
            let text = std::mem::take(&mut self.text);
            discard(std::mem::replace(self, Self { text, ..Self::default() }));
        }
    }

    pub fn advance(&mut self, table: &Table, snapshot: &Result<Arc<Snapshot>>, waker: &Waker) {
        self.usage.poll();
        let mut has_news = self.rows.poll();
        if self.figures.poll() {
            self.rows.outdate();
            has_news = true;
        }
        if let Some(overview) = self.figures.ok().filter(|_| self.rows.is_due()).map(|figures| figures.overview.clone())
        {
            self.rows.start(waker, move |job| {
                at_leisure(|| inspect::count_rows(&overview.snapshot, overview.slices.clone(), job))
            });
        }
        if self.figures.is_due() {
            let snapshot = snapshot.clone();
            self.figures.start(waker, move |_| {
                let overview = Arc::new(apart(|| Overview::of(&snapshot?))?);
                let logs = overview.slices.iter().map(|slice| slice.logs.len()).sum();
                Ok(Figures { live_bytes: overview.live_bytes(), logs, sizes: Sizes::of(&overview.slices), overview })
            });
            has_news = true;
        }
        if has_news {
            self.text.show(self.describe(table));
        }
    }

    /// It lists every folder, so it is asked for only while its picture is on screen.
    pub fn read_usage(&mut self, session: &Session, table: &Arc<Table>, waker: &Waker) {
        if self.usage.is_due() && self.figures.value.is_some() {
            let (context, table) = (session.engine(&Run::default()).context, table.clone());
            self.usage.start(waker, move |job| at_leisure(|| inspect::usage(&context.for_job(job), &table)));
        }
    }

    fn describe(&self, table: &Table) -> Vec<Entry> {
        let (config, timeline) = (&table.config, &table.timeline);
        let fact = |label: &str, text: String| Entry::labelled(label, Role::Text, text);
        let list = |names: &[String], none: &str| if names.is_empty() { none.into() } else { names.join(", ") };
        let rule = MergeRule::of(config).map_or_else(|error| error.message, |rule| rule.describe());
        let pending = timeline.pending().count();
        let completed = thousands((timeline.iter().len() - pending) as u64);
        let mut facts = vec![
            fact("path", from_home(&table.storage.location())),
            fact("key", list(&config.key_fields, "none is stored")),
            fact("partitions", list(&config.partition_fields, "none")),
            fact("merge", rule),
            fact("indexes", list(&config.metadata_partitions(), "no metadata table")),
            fact("timeline", format!("{completed} completed, {pending} pending")),
        ];
        match &self.figures.value {
            None => facts.push(Entry::labelled("files", Role::Muted, "reading…")),
            Some(Err(error)) => facts.extend(Entry::of_error(error)),
            Some(Ok(Figures { overview, live_bytes, logs, .. })) => {
                let parts = [
                    count(overview.partitions, "partition"),
                    count(overview.slices.len(), "file group"),
                    count(*logs, "log file"),
                ];
                facts.push(fact("files", parts.join(" · ")));
                let rows = self.rows.ok().map(|rows| format!(" · {}", count(*rows, "row")));
                facts.push(fact("size", bytes(*live_bytes) + &rows.unwrap_or_default()));
                facts.extend(self.rows.error().into_iter().flat_map(Entry::of_error));
            }
        }
        facts
    }
}

/// A location with `~` for the home folder.
pub fn from_home(location: &str) -> String {
    let below = std::env::home_dir()
        .filter(|home| home.parent().is_some())
        .and_then(|home| Some(std::path::Path::new(location).strip_prefix(home).ok()?.display().to_string()));
    below.map_or(location.into(), |below| format!("~/{below}"))
}
