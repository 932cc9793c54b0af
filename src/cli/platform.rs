//! `ingest` and `sync`.

use super::args::{IngestArgs, SyncArgs};
use super::change::set_given;
use super::console::{Console, say};
use crate::connect::hive;
use crate::connect::ingest::{DeadLetters, Decoder, Folder, Kafka, Payload, Registry, Source};
use crate::engine::{Engine, Ingestion};
use crate::error::{Result, Within, err};
use crate::format::options::{self, KAFKA_PREFIX, Options};
use crate::format::properties::Properties;
use crate::storage::Storage;
use crate::table::Snapshot;
use crate::write::{Context, Operation};

pub fn ingest(mut context: Context, args: IngestArgs, console: &Console) -> Result<()> {
    if let Some(path) = &args.kafka_config {
        let mut from_file = Options::default();
        for (name, value) in Properties::parse(&std::fs::read(path).within(path.display())?).within(path.display())?.0 {
            let is_registrys = name.starts_with("schema.registry.") || name.starts_with("basic.auth.");
            from_file.set(&if is_registrys { name } else { format!("{KAFKA_PREFIX}{name}") }, &value)?;
        }
        context.options = from_file.with(&context.options);
    }
    args.creation.set_in(&mut context)?;
    set_given(&mut context, [(options::OPERATION, args.op), (options::SCHEMA_REGISTRY, args.schema_registry)])?;
    let payload =
        [Payload::Json, Payload::Avro, Payload::Debezium, Payload::Canal, Payload::Maxwell][args.payload as usize];
    let operation = context.options.get(options::OPERATION).map_or(Ok(Operation::Upsert), Operation::parse)?;
    let appends = matches!(operation, Operation::Insert | Operation::BulkInsert) && !payload.is_feed();
    if operation != Operation::Upsert && !appends {
        return Err(err!(Usage, "ingest upserts; rows that are no change feed can also be inserted"));
    }
    if context.options.get(options::PARTIAL).is_some() || (args.source_table.is_some() && !payload.is_feed()) {
        return Err(err!(Usage, "ingest writes whole rows, and --source-table goes with a change feed"));
    }
    let registry = Registry::of(&context.options)?;
    if payload == Payload::Avro && args.kafka.is_some() && registry.is_none() {
        return Err(err!(Usage, "Avro messages need a schema registry").hint("add --schema-registry URL"));
    }
    context.check_may_change()?;
    let storage = Storage::open(&args.table)?;
    let source: Box<dyn Source> = match args.kafka.zip(args.topic) {
        Some((brokers, topic)) => Box::new(Kafka::connect(&brokers, &topic, &context.options, payload.is_feed())?),
        None => Box::new(Folder::watch(
            Storage::open(&args.watch.unwrap_or_default())?,
            &storage,
            payload.is_feed(),
            args.dead_letter.as_deref().and_then(|file| file.to_str()),
            args.lookalikes.map(|choice| choice == "skip"),
        )?),
    };
    let ingestion = Ingestion {
        source,
        decoder: Decoder::new(payload, registry, args.source_table.as_deref())?,
        dead_letters: args.dead_letter.as_deref().map(DeadLetters::open).transpose()?,
        operation,
        is_once: args.once,
        interval: args.interval,
        reset: args.checkpoint,
    };
    let report = |news: &str| {
        console.pause();
        say(news);
        console.resume();
    };
    Engine { context, ..Engine::default() }.ingest(&storage, ingestion, &report)?;
    report(if args.once { "caught up" } else { "stopped; the next run goes on from the last commit" });
    Ok(())
}

pub fn sync(mut context: Context, args: SyncArgs, console: &Console) -> Result<()> {
    let mode = args.metastore.as_ref().map(|_| "hms".to_string()).or(args.jdbc.as_ref().map(|_| "jdbc".into()));
    let flags = [
        (options::SYNC_MODE, mode),
        (options::SYNC_METASTORE, args.metastore),
        (options::SYNC_JDBC, args.jdbc),
        (options::SYNC_USER, args.user),
        (options::SYNC_DATABASE, args.database),
        (options::SYNC_TABLE, args.name),
    ];
    set_given(&mut context, flags)?;
    let table = super::browse::open(&context, &args.table)?;
    if args.print {
        let script = hive::script(&*Snapshot::latest(&table)?, &context.options)?;
        script.iter().for_each(|statement| console.print_text(&format!("{statement};")));
        return Ok(());
    }
    Engine { context, ..Engine::default() }.sync(&table)?.iter().for_each(|line| say(line));
    Ok(())
}
