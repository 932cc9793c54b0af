//! New tables, and changes to a table's properties.

use std::sync::Arc;

use arrow::array::RecordBatch;

use super::Context;
use crate::error::{Kind, Result, err};
use crate::format::config::{LAKEDECK_FOLDER, PROPERTIES_BACKUP_PATH, PROPERTIES_PATH, checksum, key};
use crate::format::keys::{Generator, PartitionPaths};
use crate::format::merge_rule::{COMMIT_TIME_STRATEGY, EVENT_TIME_STRATEGY, MergeRule, PAYLOAD_STRATEGY};
use crate::format::options::{self, Options, policy_key};
use crate::format::properties::{Properties, split_list};
use crate::format::schema::{TableSchema, nested_column};
use crate::format::{TableConfig, TableType, Version, timestamp_paths};
use crate::storage::{Put, Storage};
use crate::table::{Table, read_config};

const PAYLOADS: &str = "org.apache.hudi.common.model";
const DEFAULT_POLICIES: [(&str, &str); 6] = [
    (options::COMPACT_INLINE, "true"),
    (options::COMPACT_DELTA_COMMITS, "5"),
    (options::CLEAN_AUTOMATIC, "true"),
    (options::CLEAN_COMMITS, "10"),
    (options::CLEAN_HOURS, "24"),
    (options::ARCHIVE_AUTOMATIC, "true"),
];
const OTHER_POLICIES: [&str; 17] = [
    options::SYNC,
    options::SYNC_MODE,
    options::SYNC_METASTORE,
    options::SYNC_USER,
    options::SYNC_DATABASE,
    options::SYNC_TABLE,
    options::SYNC_PARTITION_FIELDS,
    options::SYNC_SKIPS_RO_SUFFIX,
    options::SYNC_TIMESTAMPS,
    options::CLEAN_POLICY,
    options::CLEAN_VERSIONS,
    options::KEEP_COMMITS_MIN,
    options::KEEP_COMMITS_MAX,
    options::FILE_BYTES_MAX,
    options::SMALL_FILE_BYTES,
    options::CODEC,
    options::METADATA_DELTA_COMMITS,
];

/// The properties of a new table with these columns.
pub fn describe_new_table(given: &Options, default_name: &str, schema: &TableSchema) -> Result<TableConfig> {
    let version = Version(given.get(options::VERSION).map_or(Ok(9), |text| options::parse(options::VERSION, text))?);
    if !version.is_writable() {
        return Err(err!(Usage, "lakedeck cannot create a table of version {}", version.0).hint("use 6, 8 or 9"));
    }
    let table_type = given.get(options::TYPE).map_or(Ok(TableType::CopyOnWrite), |text| {
        TableType::parse(text).ok_or_else(|| err!(Usage, "{text} is not a table type").hint("use cow or mor"))
    })?;
    let fields = |option: &str, role: &str| {
        given
            .get(option)
            .map(split_list)
            .unwrap_or_default()
            .iter()
            .map(|spec| exact_field(schema, spec, role))
            .collect::<Result<Vec<_>>>()
    };
    let (keys, partitions, ordering) = (
        fields(options::RECORD_KEY, "key")?,
        fields(options::PARTITION, "partition")?,
        fields(options::ORDERING, "ordering")?,
    );
    if ordering.len() > 1 && !version.has_index_versions() {
        return Err(err!(Usage, "several ordering fields need table version 9"));
    }
    let generator = match given.get(options::KEY_GENERATOR) {
        Some(name) => {
            Generator::parse(name).ok_or_else(|| err!(Usage, "{name} is not one of Hudi's key generators"))?
        }
        None => Generator::infer(&keys, &partitions),
    };

    let mut properties = base_properties(given.get(options::NAME).unwrap_or(default_name), table_type, version);
    let mut set = |key: &str, value: &str| properties.set(key, value);
    for (key, fields) in [
        (key::RECORD_KEY, &keys),
        (key::PARTITION, &partitions),
        (if version.has_index_versions() { key::ORDERING } else { key::PRECOMBINE }, &ordering),
    ] {
        if !fields.is_empty() {
            set(key, &fields.join(","));
        }
    }
    if version.has_completion_times() {
        set(key::KEY_GENERATOR_TYPE, generator.type_name())
    } else {
        set(key::KEY_GENERATOR_CLASS, &generator.class_name())
    }
    match given.get(options::BASE_FORMAT).map(str::to_uppercase).as_deref() {
        None | Some("PARQUET") => {}
        Some("LANCE") if version.has_index_versions() => set(key::BASE_FORMAT, "LANCE"),
        Some(other) => {
            return Err(err!(Usage, "lakedeck cannot create a version {} table with {other} base files", version.0)
                .hint("use PARQUET, or LANCE with version 9"));
        }
    }
    set(key::CREATE_SCHEMA, &schema.avro_text());
    set(key::TIMEZONE, &given.get(options::TIMEZONE).unwrap_or("UTC").to_uppercase());
    for flag in [options::HIVE_STYLE, options::URL_ENCODE, options::CDC] {
        set(flag, &given.get(flag).map_or(Ok(false), |text| options::parse(flag, text))?.to_string());
    }
    let copied = [options::DATABASE, options::CDC_MODE, options::INDEX_TYPE, options::BUCKETS, options::BUCKET_FIELDS];
    given
        .iter()
        .filter(|(name, _)| copied.contains(name) || name.starts_with(timestamp_paths::PREFIX))
        .for_each(|(name, value)| set(name, value));
    DEFAULT_POLICIES.iter().for_each(|(name, default)| set(&policy_key(name), given.get(name).unwrap_or(default)));
    OTHER_POLICIES
        .iter()
        .filter_map(|name| Some((name, given.get(name)?)))
        .for_each(|(name, value)| set(&policy_key(name), value));
    if let Some(url) = given.get(options::SYNC_JDBC) {
        let is_public = |part: &&str| !crate::text::names_secret(part);
        let settings = url.split(['?', '#']).next().unwrap_or_default().split(';').skip(1).filter(is_public);
        let public = settings.fold(crate::text::without_credentials(url), |url, setting| format!("{url};{setting}"));
        set(&policy_key(options::SYNC_JDBC), &public);
    }
    set_merge_rule(&mut properties, given, version, !ordering.is_empty())?;
    properties.set(key::CHECKSUM, checksum(&properties));

    let config = TableConfig::new(properties)?;
    config.check_readable()?;
    MergeRule::of(&config)?;
    PartitionPaths::of(&config)?;
    Ok(config)
}

pub(super) fn base_properties(name: &str, table_type: TableType, version: Version) -> Properties {
    let mut properties = Properties::default();
    let is_new_layout = version.has_completion_times();
    properties.set(key::NAME, name);
    properties.set(key::TYPE, table_type.stored_name());
    properties.set(key::VERSION, version.0);
    properties.set(key::BASE_FORMAT, "PARQUET");
    properties.set(key::META_FIELDS, true);
    properties.set(key::DROP_PARTITION_COLUMNS, false);
    properties.set("hoodie.timeline.layout.version", if is_new_layout { 2 } else { 1 });
    properties.set("hoodie.archivelog.folder", if is_new_layout { "history" } else { "archived" });
    if is_new_layout {
        properties.set("hoodie.table.initial.version", version.0);
        properties.set("hoodie.timeline.path", "timeline");
        properties.set("hoodie.timeline.history.path", "history");
    }
    properties
}

pub(super) fn set_merge_rule(
    properties: &mut Properties,
    given: &Options,
    version: Version,
    has_ordering: bool,
) -> Result<()> {
    let [by_event, by_commit] =
        ["DefaultHoodieRecordPayload", "OverwriteWithLatestAvroPayload"].map(|name| format!("{PAYLOADS}.{name}"));
    let class =
        match (given.get(options::PAYLOAD_CLASS), given.get(options::MERGE_MODE).map(str::to_uppercase).as_deref()) {
            (Some(class), _) => class,
            (None, Some("COMMIT_TIME_ORDERING")) => &by_commit,
            (None, Some("EVENT_TIME_ORDERING") | None) if has_ordering => &by_event,
            (None, None) => &by_commit,
            (None, Some(mode)) => {
                return Err(err!(Usage, "{}={mode} cannot be used", options::MERGE_MODE)
                    .hint("use COMMIT_TIME_ORDERING, or EVENT_TIME_ORDERING with an ordering field"));
            }
        };
    let (mode, strategy) = match class {
        _ if class == by_event || class.ends_with(".EventTimeAvroPayload") => {
            ("EVENT_TIME_ORDERING", EVENT_TIME_STRATEGY)
        }
        _ if class == by_commit => ("COMMIT_TIME_ORDERING", COMMIT_TIME_STRATEGY),
        _ => ("CUSTOM", PAYLOAD_STRATEGY),
    };
    if !version.has_index_versions() || mode == "CUSTOM" {
        properties.set(key::PAYLOAD_CLASS, class);
    }
    if version.has_completion_times() {
        properties.set(key::MERGE_MODE, mode);
        properties.set(key::MERGE_STRATEGY, strategy);
    } else {
        properties.set(key::MERGER_STRATEGY_V6, EVENT_TIME_STRATEGY);
    }
    Ok(())
}

/// A field as the schema spells it, with any `:type` kept.
fn exact_field(schema: &TableSchema, spec: &str, role: &str) -> Result<String> {
    let path = spec.split(':').next().unwrap_or_default();
    let root = path.split('.').next().unwrap_or_default();
    match (schema.column(root), nested_column(&RecordBatch::new_empty(schema.arrow.clone()), path)) {
        (Some(column), Some(values)) if !values.data_type().is_nested() => {
            Ok(format!("{}{}", column.name, &spec[root.len()..]))
        }
        (_, Some(_)) => {
            Err(err!(Invalid, "the {role} column {path} is nested").hint("name one of its fields, as in a.b"))
        }
        _ => {
            let names = schema.columns.iter().map(|column| column.name.as_str());
            Err(err!(Invalid, "the {role} column {path} is not in the input")
                .hint(format!("its columns are {}", names.collect::<Vec<_>>().join(", "))))
        }
    }
}

/// Makes the table's folders, then its properties, whose creation is what makes it a table.
pub fn create_table(context: &Context, storage: &Storage, config: &TableConfig) -> Result<Arc<Table>> {
    context.check_may_change()?;
    create_folders(storage, config)?;
    match storage.drafting_in(LAKEDECK_FOLDER).put(PROPERTIES_PATH, config.properties.encode(), Put::Create) {
        Err(error) if error.kind == Kind::AlreadyExists => {
            Err(err!(Conflict, "another writer created {} first", storage.location()))
        }
        created => created.and_then(|()| Table::open(storage.clone())),
    }
}

/// Changes the stored properties. The caller holds the lock.
pub fn update_properties(table: &Table, change: impl FnOnce(&mut Properties)) -> Result<()> {
    let mut properties = read_config(&table.storage)?.properties;
    change(&mut properties);
    properties.set(key::CHECKSUM, checksum(&properties));
    // Replacing is atomic, so Hudi's backup is not needed; one left by a dead update would block its next.
    table.storage.put(PROPERTIES_PATH, properties.encode(), Put::Replace)?;
    table.storage.delete(PROPERTIES_BACKUP_PATH)
}

pub(super) fn create_folders(storage: &Storage, config: &TableConfig) -> Result<()> {
    let folders =
        [".hoodie/.aux/.bootstrap/.partitions", ".hoodie/.aux/.bootstrap/.fileids", ".hoodie/.schema", ".hoodie/.temp"];
    folders.into_iter().try_for_each(|folder| storage.create_folder(folder))?;
    storage.keep_folder(&config.archive_folder)
}
