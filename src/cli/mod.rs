//! The command line: parse, call, show. Rows go to stdout; progress and messages to stderr.

mod args;
mod browse;
mod change;
mod console;
mod doctor;
mod nodes;
mod platform;
mod query;
mod shell;
mod tail;

use std::process::ExitCode;
use std::sync::Arc;

use clap::{CommandFactory, Parser};

use self::args::{Cli, Command, IndexAction};
use self::console::Console;
use crate::error::{Error, Kind, Result, err};
use crate::sql::Session;
use crate::storage::Storage;
use crate::write::Context;

/// Planning a deeply nested query recurses further than the main thread's stack allows.
const STACK_BYTES: usize = 256 << 20;
const MEMORY_BYTES_MIN: u64 = 64 << 20;
/// Below this, freed memory goes back at once. The allocator would otherwise hold some hundred MiB for reuse.
const TIGHT_MEMORY_BYTES: u64 = 2 << 30;

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !crate::error::is_decoding() {
            report_panic(panic);
        }
    }));
    let outcome = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(|| run(cli)).map(|thread| thread.join());
    match outcome.map_err(Error::from).and_then(|joined| {
        joined.unwrap_or_else(|_| {
            Err(err!(Internal, "lakedeck crashed").hint("the next change to a table removes whatever this one left"))
        })
    }) {
        Ok(status) => status,
        Err(error) => {
            console::report(&error);
            ExitCode::from(match error.kind {
                Kind::Usage => 2,
                Kind::Conflict | Kind::Overrun => 3,
                Kind::AfterCommit => 5,
                _ => 1,
            })
        }
    }
}

fn run(Cli { path, theme, global, command }: Cli) -> Result<ExitCode> {
    let mut context = Context::default();
    context.read_only = global.read_only;
    for option in &global.options {
        let (name, value) = option.split_once('=').ok_or_else(|| {
            err!(Usage, "-o {} has no value", option.split([' ', ':']).next().unwrap_or_default())
                .hint("write -o KEY=VALUE")
        })?;
        context.options.set(name, value)?;
    }
    if let Some(bytes) = global.memory {
        context.memory_bytes = Some(bytes as usize)
            .filter(|_| bytes >= MEMORY_BYTES_MIN)
            .ok_or_else(|| err!(Usage, "--memory must be at least 64MiB"))?;
        if bytes < TIGHT_MEMORY_BYTES {
            // SAFETY: the call stores a plain number.
            unsafe { mimalloc::sys::mi_option_set(mimalloc::sys::mi_option_purge_delay, 0) };
        }
    }
    context.cluster = global.cluster.as_deref().map(nodes::connect).transpose()?;
    let session = |path: Option<&str>, context| Session::open(Storage::open(path.unwrap_or("."))?, context);
    let Some(command) = command else {
        return crate::tui::run(Arc::new(session(path.as_deref(), context)?), theme.as_deref())
            .map(|()| ExitCode::SUCCESS);
    };
    if let Some(path) = path {
        return Err(err!(Usage, "{path} stands before the command").hint("write the command first, then its table"));
    }
    if let Command::ClusterNode(args) = command {
        return nodes::serve(context, args, global.cluster).map(|()| ExitCode::SUCCESS);
    }
    let console = Console::start(global.format, &context.job);
    let done = match command {
        Command::Shell { path } => shell::run(&session(path.as_deref(), context)?, &console),
        Command::Sql(args) => query::run(&session(args.path.as_deref(), context)?, &args, &console),
        Command::Write(args) => change::write(context, args, &console),
        Command::Ingest(args) => platform::ingest(context, *args, &console),
        Command::Tail(args) => tail::run(&context, args, &console),
        Command::Sync(args) => platform::sync(context, args, &console),
        Command::Info { table } => browse::info(&context, &table, &console),
        Command::Timeline { table, all } => browse::timeline(&context, &table, all, &console),
        Command::Files { table, as_of } => browse::files(&context, &table, as_of, &console),
        Command::Inspect { file, records } => browse::inspect(&file, records, &console),
        Command::Diff { table, from, to } => browse::diff(&context, &table, &from, to.as_ref(), &console),
        Command::History { table, key } => browse::history(&context, &table, &key, &console),
        Command::Doctor(args) => return doctor::run(context, &args, &console),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "lakedeck", &mut script);
            std::io::Write::write_all(&mut std::io::stdout(), &script).map_err(Error::from)
        }
        Command::Index { service, action: IndexAction::List, .. } => {
            browse::indexes(&context, &service.table, &console)
        }
        Command::Index { service, action: IndexAction::Validate, .. } => {
            return browse::validate(&context, &service.table, &console);
        }
        service => change::serve(context, service, &console),
    };
    done.map(|()| ExitCode::SUCCESS)
}
