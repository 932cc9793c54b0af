//! Why an action is off. The engine has the last word; this only spares a request that cannot succeed.

use crate::format::{self, Instant, State};
use crate::tui::actions::{Action, Change};
use crate::tui::state::{App, Focused, Grid, Link, Overlay, Pane};

impl App {
    /// A key's history, if that is what the keys act on.
    pub(super) fn version_on_show(&self) -> Option<&Grid> {
        match self.overlays.last()? {
            Overlay::Rows { grid, history_of: Some(_), .. } => Some(grid),
            _ => None,
        }
    }

    /// The timeline's, or the commit that wrote the selected version of a row.
    pub(super) fn selected_instant(&self) -> Option<&Instant> {
        let timeline = &self.table.views.as_ref()?.timeline;
        match self.version_on_show().map(Grid::link) {
            None => timeline.selected(),
            Some(Some(Link::Commit(time))) => timeline.instants.write_at(time),
            Some(_) => None,
        }
    }

    pub(in crate::tui) fn why_off(&mut self, action: Action) -> Option<&'static str> {
        let unless = |is_met: bool, reason| (!is_met).then_some(reason);
        match (action, self.focused()) {
            (Action::Sort | Action::Filter | Action::Find, Focused::Nothing) => return Some("there is no list here"),
            (Action::Sort, Focused::Document(_)) => return Some("text keeps its order"),
            (Action::Export | Action::Profile, Focused::Nothing | Focused::Document(_)) => {
                return Some("there are no rows here");
            }
            (Action::Open, Focused::Grid(grid)) if grid.on_show().is_none() => return Some("no row is selected"),
            _ => {}
        }
        let (table, instant) = (self.table.views.as_ref().map(|views| &views.table), self.selected_instant());
        let is_commit = instant.is_some_and(Instant::is_completed_write);
        let needs_logs = || {
            let has_logs = table.is_some_and(|table| table.config.is_merge_on_read());
            unless(has_logs, "a copy-on-write table has no log files")
        };
        let change = match action {
            Action::Change(change) => change,
            Action::ReadOptimized => return needs_logs(),
            Action::Latest => return unless(self.table.as_of.is_some(), "the latest state is on show"),
            Action::FindNext | Action::FindPrevious => {
                return unless(!self.sought.is_empty(), "nothing has been looked for");
            }
            Action::DiffTimes => return unless(table.is_some(), "the table has not been read"),
            Action::TravelHere | Action::Inspect | Action::Mark => {
                return unless(instant.is_some(), "no instant is selected");
            }
            Action::Diff => {
                return unless(is_commit || self.other_end().is_some(), "only a completed commit has a diff");
            }
            Action::MetadataTable => {
                let has_one = table.is_some_and(|table| !table.config.metadata_partitions().is_empty());
                return unless(has_one, "the table has no metadata table");
            }
            Action::Run => {
                return unless(self.jobs.running().all(|task| !task.is_sql), "a statement is running");
            }
            Action::Edit => return unless(self.focus != Pane::Editor, "the editor has the cursor"),
            Action::NextPane => {
                return unless(self.tree.is_shown() || self.tab.panes().len() > 1, "this tab has one pane");
            }
            _ => return None,
        };
        if self.session.context().read_only {
            return Some("the workbench was opened with --read-only");
        }
        if change == Change::Repair {
            return unless(self.table.doctor.selected().is_some(), "select a finding that has a repair");
        }
        let Some(table) = table else { return unless(change == Change::Import, "the table has not been read") };
        let is_active = instant.is_some_and(|instant| table.timeline.find(&instant.time, instant.action).is_some());
        let is_savepointed = instant.is_some_and(|instant| table.timeline.is_savepointed(&instant.time));
        match change {
            Change::Compact | Change::ScheduleCompaction => needs_logs(),
            Change::RunCompactions => needs_logs().or_else(|| {
                let is_pending = table.timeline.pending().any(|plan| plan.action == format::Action::Compaction);
                unless(is_pending, "no compaction is pending")
            }),
            Change::Import | Change::Cluster | Change::Clean | Change::Archive | Change::Repair | Change::Sync => None,
            Change::Upgrade => {
                unless(table.config.version.0 < format::config::NEWEST_VERSION, "the table has the newest version")
            }
            _ if !is_active => Some("select an instant on the active timeline"),
            Change::Rollback => {
                unless(instant.is_some_and(|instant| instant.action.is_write()), "only a write can be rolled back")
            }
            Change::Unschedule => {
                let is_plan = instant.is_some_and(|plan| plan.action.is_write() && plan.state == State::Requested);
                unless(is_plan, "only a requested plan can be unscheduled")
            }
            Change::Savepoint => unless(is_commit, "only a completed commit can have a savepoint"),
            Change::DeleteSavepoint | Change::Restore => unless(is_savepointed, "this instant has no savepoint"),
        }
    }
}
