//! Starts services, SQL and exports, after a dialog where they need values.

use std::path::PathBuf;

use crate::connect::export::{Format, write_file};
use crate::engine::{Engine, Service};
use crate::error::{Result, err};
use crate::format::config::NEWEST_VERSION;
use crate::format::options::{self, Options};
use crate::format::properties::split_list;
use crate::format::{InstantTime, Version};
use crate::scan::View;
use crate::services::cluster::ClusterOptions;
use crate::services::compact::{CompactOptions, Steps};
use crate::sql::{Run, Session};
use crate::text::{count, names_secret, shell_word, without_credentials};
use crate::tui::actions::{Action, Change, Context};
use crate::tui::state::{App, Entry, Field, Focused, Form, Name, Overlay, Purpose};
use crate::tui::theme::Role;

/// Each retention's name in the dialog, its option and its flag.
const RETENTIONS: [(&str, &str, &str); 3] = [
    ("commits", options::CLEAN_COMMITS, "--keep-commits"),
    ("hours", options::CLEAN_HOURS, "--keep-hours"),
    ("file versions", options::CLEAN_VERSIONS, "--keep-versions"),
];

/// Options chosen in a dialog, and the flags that say the same on the command line.
#[derive(Clone, Default)]
pub(super) struct Settings {
    options: Options,
    pub flags: String,
}

impl Settings {
    pub fn set(&mut self, option: &str, flag: &str, value: &str) -> Result<()> {
        if !value.is_empty() {
            self.options.set(option, value)?;
            self.flags += &format!(" {flag} {}", shell_word(value));
        }
        Ok(())
    }

    pub fn engine(&self, session: &Session, run: &Run) -> Engine {
        let engine = session.engine(run);
        Engine { context: engine.context.with_options(&self.options), ..engine }
    }
}

impl App {
    pub(super) fn ask(&mut self, purpose: Purpose, title: impl Into<String>, fields: Vec<Field>) {
        self.overlays.push(Overlay::Form(Box::new(Form::new(purpose, title, fields))));
    }

    pub(super) fn ask_time(&mut self) {
        let time = Field::text(Name::Time, "Time", "", super::inquire::TIME_EXAMPLE);
        self.ask(Purpose::Travel, "Travel to a time", vec![time]);
    }

    pub(super) fn ask_export(&mut self) {
        let fields = vec![
            Field::text(Name::File, "File", "", "ending in .csv, .json, .jsonl or .parquet"),
            Field::one_of(Name::Existing, "If it exists", ["stop", "replace it"]),
        ];
        self.ask(Purpose::Export, "Export the rows", fields);
    }

    pub(super) fn begin(&mut self, change: Change) {
        let name = self.table.found.name.clone();
        let time = self.selected_instant().map(|instant| instant.time.clone()).unwrap_or_default();
        let compact = |steps| Service::Compact(CompactOptions { steps, ..CompactOptions::default() });
        let (verb, service) = match change {
            Change::Compact => ("Compact", compact(Steps::All)),
            Change::ScheduleCompaction => ("Schedule a compaction of", compact(Steps::ScheduleOnly)),
            Change::RunCompactions => ("Run the pending compactions of", compact(Steps::Pending(None))),
            Change::Archive => ("Archive", Service::Archive),
            Change::Rollback => match self.restore_point() {
                Some(point) => return self.undo_back_to(point),
                None => ("Roll back an instant of", Service::Rollback(time)),
            },
            Change::Repair => match self.table.doctor.selected().and_then(|finding| finding.repair.clone()) {
                Some(repair) => ("Repair", Service::Repair(repair)),
                None => return,
            },
            Change::Unschedule => ("Unschedule a plan of", Service::Unschedule(time)),
            Change::DeleteSavepoint => ("Delete a savepoint of", Service::DeleteSavepoint(time)),
            Change::Restore => ("Restore", Service::Restore(time)),
            Change::Import => return self.ask_import(),
            Change::Sync => {
                let fields = vec![
                    Field::text(Name::Catalog, "Catalog", "", "thrift://… or jdbc:hive2://…, if the table names none"),
                    Field::text(Name::Database, "Database", "", "optional"),
                ];
                return self.ask(Purpose::Sync, format!("Sync {name} to Hive"), fields);
            }
            Change::Upgrade => {
                let now = self.table.views.as_ref().map_or(0, |views| views.table.config.version.0);
                let later = (now + 1..=NEWEST_VERSION).filter(|version| Version(*version).is_writable());
                return self.ask(
                    Purpose::Upgrade,
                    format!("Upgrade {name}"),
                    vec![Field::one_of(Name::Version, "To version", later)],
                );
            }
            Change::Savepoint => {
                let comment = Field::text(Name::Comment, "Comment", "", "optional");
                return self.ask(Purpose::Savepoint(time.clone()), format!("Savepoint {time}"), vec![comment]);
            }
            Change::Cluster => {
                let fields = vec![
                    Field::text(Name::SortBy, "Sort by", "", "columns; none only merges small files"),
                    Field::one_of(Name::Steps, "Steps", ["plan and run", "schedule only", "run pending"]),
                ];
                return self.ask(Purpose::Cluster, format!("Cluster {name}"), fields);
            }
            Change::Clean => {
                let kinds = ["the default"].into_iter().chain(RETENTIONS.map(|retention| retention.0));
                let fields = vec![
                    Field::one_of(Name::Keep, "Keep", kinds),
                    Field::text(Name::Number, "How many", "", "the newest are kept").needing(Name::Keep),
                ];
                return self.ask(Purpose::Clean, format!("Clean {name}"), fields);
            }
        };
        self.serve(verb, service, Settings::default());
    }

    /// An error keeps the dialog open.
    pub(super) fn submit(&mut self, form: &Form) -> Result<()> {
        let mut settings = Settings::default();
        match &form.purpose {
            Purpose::Travel if form.text(Name::Time).is_empty() => self.table.travel(None),
            Purpose::Travel => self.table.travel(Some(InstantTime::parse_spelling(&form.text(Name::Time))?)),
            Purpose::Diff => self.diff_typed(form)?,
            Purpose::Key if form.text(Name::Key).is_empty() => return Err(err!(Usage, "give a record key")),
            Purpose::Key => self.show_versions(form.text(Name::Key)),
            Purpose::Open if form.text(Name::Folder).is_empty() => return Err(err!(Usage, "give the table's folder")),
            Purpose::Open => self.open_location(form.path(Name::Folder)),
            Purpose::Export => self.export(form.path(Name::File).into(), form.chosen(Name::Existing) > 0)?,
            Purpose::Import => self.import(form)?,
            Purpose::Sync => self.sync(form)?,
            Purpose::Upgrade => {
                let to = form.text(Name::Version).parse().map_err(|_| err!(Usage, "choose a version"))?;
                self.serve("Upgrade", Service::Upgrade(Version(to)), settings);
            }
            Purpose::Savepoint(time) => {
                let service = Service::Savepoint { time: Some(time.clone()), comment: form.text(Name::Comment) };
                self.serve("Savepoint", service, settings);
            }
            Purpose::Cluster => {
                let steps = [Steps::All, Steps::ScheduleOnly, Steps::Pending(None)][form.chosen(Name::Steps)].clone();
                let sort_by = split_list(&form.text(Name::SortBy));
                self.serve(
                    "Cluster",
                    Service::Cluster(ClusterOptions { steps, sort_by, partitions: Vec::new() }),
                    settings,
                );
            }
            Purpose::Clean => {
                if let Some((kind, option, flag)) =
                    form.chosen(Name::Keep).checked_sub(1).map(|index| RETENTIONS[index])
                {
                    let number = form.text(Name::Number);
                    number.parse::<u32>().map_err(|_| err!(Usage, "give the number of {kind} to keep"))?;
                    settings.set(option, flag, &number)?;
                }
                self.serve("Clean", Service::Clean, settings);
            }
        }
        Ok(())
    }

    fn serve(&mut self, verb: &str, service: Service, settings: Settings) {
        let (session, storage) = (self.session.clone(), self.table.found.storage.clone());
        let command = service.command_line(&storage) + &settings.flags;
        self.jobs.start(format!("{verb} {}", self.table.found.name), Some(command), None, move |run| {
            Ok(settings.engine(&session, run).serve(&storage, &service)?.message().into())
        });
    }

    fn sync(&mut self, form: &Form) -> Result<()> {
        let (mut settings, catalog) = (Settings::default(), form.text(Name::Catalog));
        let (mode, option, flag) = match catalog.starts_with("jdbc:") {
            true => ("jdbc", options::SYNC_JDBC, "--jdbc"),
            false => ("hms", options::SYNC_METASTORE, "--metastore"),
        };
        if !catalog.is_empty() {
            settings.options.set(options::SYNC_MODE, mode)?;
        }
        settings.set(option, flag, &catalog)?;
        settings.set(options::SYNC_DATABASE, "--database", &form.text(Name::Database))?;
        let (session, storage) = (self.session.clone(), self.table.found.storage.clone());
        let command = format!("lakedeck sync {}{}", shell_word(&storage.location()), settings.flags);
        let command = Some(command).filter(|_| without_credentials(&catalog) == catalog && !names_secret(&catalog));
        self.jobs.start(format!("Sync {}", self.table.found.name), command, None, move |run| {
            let engine = settings.engine(&session, run);
            Ok(engine.sync(&engine.open(&storage)?)?.join("; ").into())
        });
        Ok(())
    }

    pub(super) fn run_sql(&mut self) {
        let statements = self.query.statements();
        if statements.is_empty() {
            return self.say(Role::Warning, "There is no statement to run");
        }
        let script = statements.join("; ");
        let as_of = self.table.as_of.as_ref().map(|time| format!(" --as-of {time}")).unwrap_or_default();
        let command = format!("lakedeck sql {}{as_of} -c {}", shell_word(&self.tree.root), shell_word(&script));
        let (title, command) = match names_secret(&script) {
            true => ("SQL that may hold a credential".into(), None),
            false => (script.split_whitespace().take(12).collect::<Vec<_>>().join(" "), Some(command)),
        };
        let view = View { as_of: self.table.as_of.clone(), ..View::default() };
        self.query.answered_as_of = view.as_of.clone();
        let cancel = self.keys.key(Context::Always, Action::Interrupt);
        self.query.show_text(vec![Entry::new(Role::Muted, format!("running… {cancel} cancels"))]);
        self.jobs.start(title, command, Some(view), self.query.prepare(self.session.clone(), statements));
    }

    fn export(&mut self, path: PathBuf, replaces: bool) -> Result<()> {
        let format = Format::of_path(&path).ok_or_else(|| {
            err!(Usage, "the file's name does not tell its format").hint("end it in .csv, .json, .jsonl or .parquet")
        })?;
        let rows = match self.focused() {
            Focused::Grid(grid) => grid.rows_to_export(),
            Focused::Timeline(timeline) => timeline.rows_to_export(),
            _ => return Err(err!(Invalid, "there are no rows to export")),
        };
        self.jobs.start(format!("Export to {}", path.display()), None, None, move |run| {
            if !replaces && path.exists() {
                return Err(
                    err!(AlreadyExists, "{} exists", path.display()).hint("choose another name, or to replace it")
                );
            }
            let ((schema, batches), job) = (rows(&run.job)?, run.job.clone());
            job.start_stage("exporting rows", 0);
            let counted =
                batches.inspect(move |batch| job.advance(batch.as_ref().map_or(0, |batch| batch.num_rows() as u64)));
            let written = write_file(&path, format, &schema, Box::new(counted), &run.job)?;
            Ok(format!("wrote {} to {}", count(written, "row"), path.display()).into())
        });
        Ok(())
    }
}
