//! Record keys and partition paths, spelled as Hudi's key generators spell them.

use std::fmt::Write;

use arrow::array::*;
use arrow::compute::cast;
use arrow::datatypes::*;

use super::config::{TableConfig, key};
use super::java_text::{decimal_text, float_text};
use super::schema::nested_column;
use super::timestamp_paths::TimestampPaths;
use crate::error::{Error, Result, err};

pub const DEFAULT_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";
pub const NULL_PART: &str = "__null__";
/// Flink's default key field, which it leaves out of the properties.
pub const FLINK_KEY: &str = "uuid";
pub const EMPTY_PART: &str = "__empty__";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Generator {
    Simple,
    Complex,
    Timestamp,
    Custom,
    NonPartitioned,
}

impl Generator {
    /// A class name, or the type that version 8 stores in its place.
    pub fn parse(name: &str) -> Option<Self> {
        let class = name.strip_prefix("org.apache.hudi.keygen.").unwrap_or(name).to_uppercase();
        match class.replace("KEYGENERATOR", "").replace("AVRO", "").replace('_', "").as_str() {
            "SIMPLE" => Some(Self::Simple),
            "COMPLEX" => Some(Self::Complex),
            "TIMESTAMP" | "TIMESTAMPBASED" => Some(Self::Timestamp),
            "CUSTOM" => Some(Self::Custom),
            "NONPARTITION" | "NONPARTITIONED" => Some(Self::NonPartitioned),
            _ => None,
        }
    }

    pub fn infer(key_fields: &[String], partition_spec: &[String]) -> Self {
        match partition_spec {
            [] => Self::NonPartitioned,
            _ if partition_spec.iter().any(|field| field.contains(':')) => Self::Custom,
            [_] if key_fields.len() <= 1 => Self::Simple,
            _ => Self::Complex,
        }
    }

    pub fn of(config: &TableConfig) -> Result<Self> {
        let keys = [key::KEY_GENERATOR_CLASS, key::KEY_GENERATOR_TYPE];
        match keys.iter().find_map(|key| Some((key, config.properties.get(key)?))) {
            Some((key, name)) => Self::parse(name).ok_or_else(|| {
                err!(Unsupported, "{} has {key}={name}, which is Java code that lakedeck cannot run", config.name)
                    .hint("write to this table with the engine that has that class")
            }),
            None => Ok(Self::infer(&config.key_fields, &config.properties.list(key::PARTITION))),
        }
    }

    pub fn type_name(self) -> &'static str {
        ["SIMPLE", "COMPLEX", "TIMESTAMP", "CUSTOM", "NON_PARTITION"][self as usize]
    }

    pub fn class_name(self) -> String {
        let stem = ["Simple", "Complex", "TimestampBased", "Custom", "Nonpartitioned"][self as usize];
        format!("org.apache.hudi.keygen.{stem}KeyGenerator")
    }
}

/// Choices that differ between writers and that a table does not record.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Spelling {
    /// `id:7` in place of `7`, for a key of one field.
    pub prefixed: bool,
    /// Flink's days since 1970 in place of `2024-01-17`.
    pub epoch_days: bool,
    pub timestamps: TimestampSpelling,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum TimestampSpelling {
    /// A count in the column's own unit.
    #[default]
    Stored,
    Millis,
    /// `java.sql.Timestamp`'s text, from a JVM in UTC.
    Text,
}

impl Spelling {
    /// This spelling, then every other.
    pub fn alternatives(self) -> impl Iterator<Item = Self> {
        use TimestampSpelling::*;
        [self.timestamps, Stored, Millis, Text].into_iter().flat_map(move |timestamps| {
            let flips = [(false, false), (true, false), (false, true), (true, true)];
            flips.map(|(prefix, days)| Self {
                prefixed: self.prefixed ^ prefix,
                epoch_days: self.epoch_days ^ days,
                timestamps,
            })
        })
    }

    pub fn texts(self, column: &ArrayRef) -> Result<StringViewArray> {
        fn spell<T: ArrowPrimitiveType>(column: &ArrayRef, text: impl Fn(T::Native) -> String) -> StringViewArray {
            column.as_primitive::<T>().iter().map(|value| value.map(&text)).collect()
        }
        let as_text = |column: &ArrayRef| Ok::<_, Error>(cast(column, &DataType::Utf8View)?.as_string_view().clone());
        let in_unit = |unit, zone| cast(&cast(column, &DataType::Timestamp(unit, zone))?, &DataType::Int64);
        match column.data_type() {
            DataType::Float32 => Ok(spell::<Float32Type>(column, float_text)),
            DataType::Float64 => Ok(spell::<Float64Type>(column, float_text)),
            DataType::Decimal128(_, scale) => {
                Ok(spell::<Decimal128Type>(column, |digits| decimal_text(digits, *scale)))
            }
            DataType::Date32 if self.epoch_days => as_text(&cast(column, &DataType::Int32)?),
            DataType::Timestamp(unit, zone) => match self.timestamps {
                TimestampSpelling::Stored => as_text(&in_unit(*unit, zone.clone())?),
                TimestampSpelling::Millis => as_text(&in_unit(TimeUnit::Millisecond, zone.clone())?),
                TimestampSpelling::Text => {
                    Ok(spell::<Int64Type>(&in_unit(TimeUnit::Millisecond, zone.clone())?, |millis| {
                        let text = chrono::DateTime::from_timestamp_millis(millis)
                            .unwrap_or_default()
                            .format("%F %T%.3f")
                            .to_string();
                        let trimmed = text.trim_end_matches('0');
                        if trimmed.ends_with('.') { format!("{trimmed}0") } else { trimmed.into() }
                    }))
                }
            },
            other if other.is_nested() || other.is_binary() => {
                Err(err!(Invalid, "a key or partition field cannot be of type {other}"))
            }
            _ => as_text(column),
        }
    }
}

fn field(batch: &RecordBatch, name: &str) -> Result<ArrayRef> {
    nested_column(batch, name).ok_or_else(|| err!(Invalid, "the key or partition column {name} is missing"))
}

#[derive(Debug, Clone)]
pub struct RecordKeys {
    /// Empty when keys are generated.
    pub fields: Vec<String>,
    pub spelling: Spelling,
}

impl RecordKeys {
    /// The spelling that the properties imply. Stored keys outrank it.
    pub fn of(config: &TableConfig) -> Self {
        let complex = Generator::of(config).is_ok_and(|generator| generator == Generator::Complex);
        let prefixed = complex && config.properties.get(key::COMPLEX_KEY_ENCODING) != Some("VALUE_ONLY");
        Self { fields: config.key_fields.clone(), spelling: Spelling { prefixed, ..Spelling::default() } }
    }

    /// Null for a row whose key fields are all null or empty.
    pub fn compute(&self, batch: &RecordBatch) -> Result<StringViewArray> {
        let mut parts =
            self.fields.iter().map(|name| self.spelling.texts(&field(batch, name)?)).collect::<Result<Vec<_>>>()?;
        if parts.len() == 1 && !self.spelling.prefixed {
            let texts = parts.remove(0);
            let has_empty = texts.views().iter().any(|view| *view as u32 == 0);
            return Ok(if has_empty {
                texts.iter().map(|text| text.filter(|text| !text.is_empty())).collect()
            } else {
                texts
            });
        }
        let (mut keys, mut key) = (StringViewBuilder::with_capacity(batch.num_rows()), String::new());
        for row in 0..batch.num_rows() {
            key.clear();
            let mut has_value = false;
            for (name, part) in self.fields.iter().zip(&parts) {
                let value = part.is_valid(row).then(|| part.value(row));
                has_value |= value.is_some_and(|value| !value.is_empty());
                key.extend([
                    name.as_str(),
                    ":",
                    value.map_or(NULL_PART, |value| if value.is_empty() { EMPTY_PART } else { value }),
                    ",",
                ]);
            }
            keys.append_option(has_value.then(|| &key[..key.len() - 1]));
        }
        Ok(keys.finish())
    }
}

#[derive(Debug, Clone)]
pub struct PartitionPaths {
    /// Each field, and how it is formatted if it is a time.
    fields: Vec<(String, Option<TimestampPaths>)>,
    hive_style: bool,
    url_encode: bool,
    slash_dates: bool,
    pub spelling: Spelling,
}

impl PartitionPaths {
    pub fn of(config: &TableConfig) -> Result<Self> {
        let generator = Generator::of(config)?;
        let part = |spec: &String| {
            let is_time = match spec.split_once(':') {
                Some((_, kind)) => kind.eq_ignore_ascii_case("timestamp"),
                None if generator == Generator::Custom => {
                    return Err(err!(
                        Unsupported,
                        "the table does not record how its custom key generator formats {spec}"
                    )
                    .hint("give -o hoodie.datasource.write.partitionpath.field=FIELD:simple,FIELD:timestamp"));
                }
                None => generator == Generator::Timestamp,
            };
            let name = spec.split(':').next().unwrap_or_default().to_string();
            Ok((name, is_time.then(|| TimestampPaths::of(&config.properties)).transpose()?))
        };
        let specs =
            if generator == Generator::NonPartitioned { Vec::new() } else { config.properties.list(key::PARTITION) };
        Ok(Self {
            fields: specs.iter().map(part).collect::<Result<_>>()?,
            hive_style: config.is_set(key::HIVE_STYLE),
            url_encode: config.is_set(key::URL_ENCODE),
            slash_dates: config.is_set(key::SLASH_DATES) && specs.len() == 1,
            spelling: Spelling::default(),
        })
    }

    pub fn fields(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().map(|(name, _)| name.as_str())
    }

    /// The paths that the first `depth` fields give.
    pub fn compute(&self, batch: &RecordBatch, depth: usize) -> Result<StringViewArray> {
        let part = |(name, time): &(String, Option<TimestampPaths>)| match time {
            Some(time) => time.format(&field(batch, name)?),
            None => self.spelling.texts(&field(batch, name)?),
        };
        let parts = self.fields.iter().take(depth).map(part).collect::<Result<Vec<_>>>()?;
        if let [texts] = parts.as_slice()
            && !(self.hive_style || self.url_encode || self.slash_dates)
            && texts.null_count() == 0
            && texts.lengths().all(|length| length > 0)
        {
            return Ok(texts.clone());
        }
        let (mut paths, mut path) = (StringViewBuilder::with_capacity(batch.num_rows()), String::new());
        for row in 0..batch.num_rows() {
            path.clear();
            for (index, ((name, _), part)) in self.fields.iter().zip(&parts).enumerate() {
                if index > 0 {
                    path.push('/');
                }
                if self.hive_style {
                    path.extend([name.as_str(), "="]);
                }
                match if part.is_valid(row) { part.value(row) } else { "" } {
                    "" => path.push_str(DEFAULT_PARTITION),
                    value if self.url_encode => escape(value, "", &mut path),
                    value if self.slash_dates => path.push_str(&value.replace('-', "/")),
                    value => path.push_str(value),
                }
            }
            paths.append_value(&path);
        }
        Ok(paths.finish())
    }

    /// Each field's text in a path, where the path tells it for certain.
    pub fn values(&self, path: &str) -> Vec<Option<String>> {
        let segments: Vec<&str> = if self.fields.len() == 1 { vec![path] } else { path.split('/').collect() };
        if segments.len() != self.fields.len() {
            return vec![None; self.fields.len()];
        }
        let value = |((name, time), segment): (&(String, Option<TimestampPaths>), &str)| {
            let named = segment.strip_prefix(name.as_str()).and_then(|rest| rest.strip_prefix('='));
            let text = if self.hive_style { named? } else { named.is_none().then_some(segment)? };
            let text = if self.slash_dates { text.replace('/', "-") } else { text.to_string() };
            let text = if self.url_encode { unescape(&text) } else { text };
            (time.is_none() && text != DEFAULT_PARTITION).then_some(text)
        };
        self.fields.iter().zip(segments).map(value).collect()
    }
}

/// Refuses a partition path that would leave the table, enter its `.hoodie`, or name one folder in two ways.
pub fn check_partition_path(path: &str, allows_colons: bool) -> Result<()> {
    let unfit =
        |segment: &str| matches!(segment, "" | "." | "..") || segment.starts_with(".hoodie") || segment.len() > 255;
    let is_forbidden = |next: char| next.is_control() || (next == ':' && !allows_colons);
    if !path.is_empty() && (path.split('/').any(unfit) || path.contains(is_forbidden)) {
        return Err(err!(Invalid, "the partition value `{path}` cannot name a folder inside the table").hint(format!(
            "change the value, or create the table with -o {}=true -o {}=true",
            key::HIVE_STYLE,
            key::URL_ENCODE
        )));
    }
    Ok(())
}

/// Hive's path escaping, which also covers the characters in `more`.
pub fn escape(value: &str, more: &str, escaped: &mut String) {
    for c in value.chars() {
        if c.is_ascii_control() || "\"#%'*/:=?\\{[]^".contains(c) || more.contains(c) {
            let _ = write!(escaped, "%{:02X}", c as u32);
        } else {
            escaped.push(c);
        }
    }
}

pub fn unescape(text: &str) -> String {
    let mut pieces = text.split('%');
    let mut plain = pieces.next().unwrap_or_default().to_string();
    for piece in pieces {
        match piece.get(..2).and_then(|hex| u8::from_str_radix(hex, 16).ok()) {
            Some(code) => plain.extend([char::from(code)].into_iter().chain(piece[2..].chars())),
            None => plain.extend(["%", piece]),
        }
    }
    plain
}
