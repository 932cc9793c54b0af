//! `hoodie.properties`: how a table describes itself, and what its version implies.

use super::properties::Properties;
use crate::error::{Error, Result, Within, err};

pub const PROPERTIES_PATH: &str = ".hoodie/hoodie.properties";
pub const PROPERTIES_BACKUP_PATH: &str = ".hoodie/hoodie.properties.backup";
/// What lakedeck alone keeps in a table while it changes it: claims, and unfinished files.
pub const LAKEDECK_FOLDER: &str = ".hoodie/.aux/lakedeck";
pub const NEWEST_VERSION: u8 = 9;

pub mod key {
    pub const NAME: &str = "hoodie.table.name";
    pub const DATABASE: &str = "hoodie.database.name";
    pub const CHECKSUM: &str = "hoodie.table.checksum";
    pub const TYPE: &str = "hoodie.table.type";
    pub const VERSION: &str = "hoodie.table.version";
    pub const TIMEZONE: &str = "hoodie.table.timeline.timezone";
    pub const RECORD_KEY: &str = "hoodie.table.recordkey.fields";
    pub const PARTITION: &str = "hoodie.table.partition.fields";
    pub const PRECOMBINE: &str = "hoodie.table.precombine.field";
    pub const ORDERING: &str = "hoodie.table.ordering.fields";
    pub const KEY_GENERATOR_CLASS: &str = "hoodie.table.keygenerator.class";
    pub const KEY_GENERATOR_TYPE: &str = "hoodie.table.keygenerator.type";
    pub const COMPLEX_KEY_ENCODING: &str = "hoodie.table.complex.keygenerator.encoding";
    pub const HIVE_STYLE: &str = "hoodie.datasource.write.hive_style_partitioning";
    pub const URL_ENCODE: &str = "hoodie.datasource.write.partitionpath.urlencode";
    pub const DROP_PARTITION_COLUMNS: &str = "hoodie.datasource.write.drop.partition.columns";
    pub const SLASH_DATES: &str = "hoodie.datasource.write.slash.separated.date.partitioning";
    pub const MERGE_MODE: &str = "hoodie.record.merge.mode";
    pub const MERGE_STRATEGY: &str = "hoodie.record.merge.strategy.id";
    pub const MERGER_STRATEGY_V6: &str = "hoodie.compaction.record.merger.strategy";
    pub const PAYLOAD_CLASS: &str = "hoodie.compaction.payload.class";
    pub const PARTIAL_UPDATE_MODE: &str = "hoodie.table.partial.update.mode";
    pub const BASE_FORMAT: &str = "hoodie.table.base.file.format";
    pub const META_FIELDS: &str = "hoodie.populate.meta.fields";
    pub const CREATE_SCHEMA: &str = "hoodie.table.create.schema";
    pub const CDC: &str = "hoodie.table.cdc.enabled";
    pub const CDC_MODE: &str = "hoodie.table.cdc.supplemental.logging.mode";
    pub const METADATA_PARTITIONS: &str = "hoodie.table.metadata.partitions";
    pub const METADATA_INFLIGHT: &str = "hoodie.table.metadata.partitions.inflight";
    pub const INDEX_DEFINITIONS: &str = "hoodie.table.index.defs.path";
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TableType {
    CopyOnWrite,
    MergeOnRead,
}

impl TableType {
    pub fn parse(text: &str) -> Option<Self> {
        match text.to_uppercase().replace('-', "_").as_str() {
            "COPY_ON_WRITE" | "COW" => Some(Self::CopyOnWrite),
            "MERGE_ON_READ" | "MOR" => Some(Self::MergeOnRead),
            _ => None,
        }
    }

    pub fn stored_name(self) -> &'static str {
        ["COPY_ON_WRITE", "MERGE_ON_READ"][self as usize]
    }

    pub fn name(self) -> &'static str {
        ["copy-on-write", "merge-on-read"][self as usize]
    }
}

/// A table version, asked about by feature so that no other code compares numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Version(pub u8);

impl Version {
    /// Completion times, Avro commit metadata, the LSM archive, record positions and logs named by their commit.
    pub fn has_completion_times(self) -> bool {
        self.0 >= 8
    }

    /// Several ordering fields, versioned indexes, and one spelling of complex keys.
    pub fn has_index_versions(self) -> bool {
        self.0 >= 9
    }

    /// Instant times with milliseconds, and a stored partition style.
    pub fn has_milliseconds(self) -> bool {
        self.0 >= 3
    }

    /// Key and partition fields in the properties, and a name for compaction among the operations.
    pub fn stores_fields(self) -> bool {
        self.0 >= 2
    }

    pub fn has_hive_default_partition(self) -> bool {
        self.0 >= 5
    }

    /// Earlier versions are only compacted, recovered and upgraded.
    pub fn is_writable(self) -> bool {
        matches!(self.0, 6 | 8 | 9)
    }
}

#[derive(Debug, Clone)]
pub struct TableConfig {
    pub properties: Properties,
    pub name: String,
    pub table_type: TableType,
    pub version: Version,
    pub key_fields: Vec<String>,
    pub partition_fields: Vec<String>,
    pub ordering_fields: Vec<String>,
    pub has_meta_fields: bool,
    pub timeline_folder: String,
    pub archive_folder: String,
}

impl TableConfig {
    pub fn new(properties: Properties) -> Result<Self> {
        let name = properties.get(key::NAME).ok_or_else(|| err!(Corrupt, "{} is missing", key::NAME))?.to_string();
        let number = properties.get(key::VERSION).unwrap_or("0");
        let version = number.parse().ok().filter(|number| *number <= NEWEST_VERSION).map(Version).ok_or_else(|| {
            err!(Unsupported, "{}={number} is not a known table version", key::VERSION)
                .hint(format!("lakedeck reads versions up to {NEWEST_VERSION}; downgrade the table with Hudi"))
        })?;
        let table_type = match properties.get(key::TYPE) {
            Some(text) => TableType::parse(text).ok_or_else(|| err!(Unsupported, "{}={text} is unknown", key::TYPE))?,
            None => TableType::CopyOnWrite,
        };
        let (timeline_folder, archive_folder) = if version.has_completion_times() {
            let timeline = format!(".hoodie/{}", properties.get("hoodie.timeline.path").unwrap_or("timeline"));
            let history = format!("{timeline}/{}", properties.get("hoodie.timeline.history.path").unwrap_or("history"));
            (timeline, history)
        } else {
            (".hoodie".into(), format!(".hoodie/{}", properties.get("hoodie.archivelog.folder").unwrap_or("archived")))
        };
        let without_type = |field: &String| field.split(':').next().unwrap_or_default().to_string();
        let ordering_key = if properties.get(key::ORDERING).is_some() { key::ORDERING } else { key::PRECOMBINE };
        Ok(Self {
            name,
            table_type,
            version,
            key_fields: properties.list(key::RECORD_KEY),
            partition_fields: properties.list(key::PARTITION).iter().map(without_type).collect(),
            ordering_fields: properties.list(ordering_key),
            has_meta_fields: properties.flag(key::META_FIELDS).unwrap_or(true),
            timeline_folder,
            archive_folder,
            properties,
        })
    }

    pub fn parse(content: &[u8]) -> Result<Self> {
        Properties::parse(content).and_then(Self::new).within(PROPERTIES_PATH)
    }

    pub fn is_set(&self, key: &str) -> bool {
        self.properties.flag(key).unwrap_or(false)
    }

    pub fn is_merge_on_read(&self) -> bool {
        self.table_type == TableType::MergeOnRead
    }

    /// The metadata table's partitions that readers trust; none when it is off.
    pub fn metadata_partitions(&self) -> Vec<String> {
        let listed = self.properties.list(key::METADATA_PARTITIONS);
        if listed.iter().any(|partition| partition == "files") { listed } else { Vec::new() }
    }

    pub fn is_metadata_table(&self) -> bool {
        self.properties.get(key::PAYLOAD_CLASS).is_some_and(|class| class.ends_with(".HoodieMetadataPayload"))
    }

    pub fn is_lance(&self) -> bool {
        self.properties.get(key::BASE_FORMAT).is_some_and(|format| format.eq_ignore_ascii_case("LANCE"))
    }

    pub fn base_extension(&self) -> &'static str {
        if self.is_lance() { "lance" } else { "parquet" }
    }

    /// Refuses tables whose rows lakedeck cannot reach. Their timelines and files can still be browsed.
    pub fn check_readable(&self) -> Result<()> {
        if self.is_lance() && !cfg!(feature = "lance") {
            return Err(lance_is_absent().within(&self.name));
        }
        let supported = [
            ("hoodie.table.format", "native"),
            (key::BASE_FORMAT, self.base_extension()),
            ("hoodie.bootstrap.base.path", ""),
        ];
        for (key, supported) in supported {
            if let Some(value) = self.properties.get(key).filter(|value| !value.eq_ignore_ascii_case(supported)) {
                return Err(err!(Unsupported, "{} has {key}={value}, which lakedeck cannot read", self.name)
                    .hint("its timeline and files can still be listed; read its rows with Spark"));
            }
        }
        Ok(())
    }
}

pub fn lance_is_absent() -> Error {
    err!(Unsupported, "this build of lakedeck has no LANCE base files")
        .hint("install protoc, and build it again with: cargo install --locked --path . --features lance")
}

pub fn checksum(properties: &Properties) -> u32 {
    let [database, name] = [key::DATABASE, key::NAME].map(|key| properties.get(key).unwrap_or_default());
    crc32fast::hash(format!("{database}.{name}").as_bytes())
}
