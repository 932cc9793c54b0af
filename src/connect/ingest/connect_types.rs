//! The column types that change feeds declare: Kafka Connect's and Debezium's, and MySQL's.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Decimal128Type, DecimalType, TimeUnit};
use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{DateTime, SecondsFormat};
use serde_json::Value as Json;
use serde_json::value::RawValue;

use crate::format::schema::{Kind, TableSchema};

/// By column.
pub type Types = HashMap<String, Declared>;

#[derive(Debug, Clone)]
pub struct Declared {
    pub data_type: DataType,
    pub spelling: Spelling,
}

/// How the feed writes a value that is not its plain text.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Spelling {
    Plain,
    Days,
    /// Since 1970, with so many to a second.
    Ticks(i64),
    /// The digits as a big-endian number, with this scale or one given beside them.
    Base64Decimal(Option<i8>),
    /// MySQL's way to say that there is no date.
    MaybeZeroDate,
    Base64,
    /// Bytes as the characters with those numbers.
    Latin1,
}

fn timestamp() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, None)
}

fn decimal(precision: Option<u8>, scale: i8) -> DataType {
    match precision.unwrap_or(38) {
        precision @ 1..=38 if (0..=precision as i8).contains(&scale) => DataType::Decimal128(precision, scale),
        _ => DataType::Utf8,
    }
}

fn by_logical_name(name: &str, parameters: &Json) -> Option<Declared> {
    let parameter = |key: &str| parameters[key].as_str()?.parse::<i8>().ok();
    let (data_type, spelling) = match name.rsplit('.').next()? {
        "Date" => (DataType::Date32, Spelling::Days),
        "Timestamp" => (timestamp(), Spelling::Ticks(1_000)),
        "MicroTimestamp" => (timestamp(), Spelling::Ticks(1_000_000)),
        "NanoTimestamp" => (timestamp(), Spelling::Ticks(1_000_000_000)),
        "ZonedTimestamp" => (timestamp(), Spelling::Plain),
        "VariableScaleDecimal" => (DataType::Utf8, Spelling::Base64Decimal(None)),
        "Decimal" => {
            let (precision, scale) = (parameter("connect.decimal.precision"), parameter("scale")?);
            (decimal(precision.map(|digits| digits as u8), scale), Spelling::Base64Decimal(Some(scale)))
        }
        _ => return None,
    };
    Some(Declared { data_type, spelling })
}

fn of_connect_field(field: &Json) -> Option<Declared> {
    let plain = |data_type| Some(Declared { data_type, spelling: Spelling::Plain });
    let named = field["name"].as_str().and_then(|name| by_logical_name(name, &field["parameters"]));
    named.or_else(|| match field["type"].as_str()? {
        "int8" | "int16" | "int32" => plain(DataType::Int32),
        "int64" => plain(DataType::Int64),
        "float" | "float32" => plain(DataType::Float32),
        "double" | "float64" => plain(DataType::Float64),
        "boolean" => plain(DataType::Boolean),
        "string" => plain(DataType::Utf8),
        "bytes" => Some(Declared { data_type: DataType::Binary, spelling: Spelling::Base64 }),
        "array" => of_connect_field(&field["items"])
            .map(|item| Declared { data_type: DataType::new_list(item.data_type, true), ..item }),
        _ => None,
    })
}

/// From the `schema` beside a Debezium message's `payload`.
pub fn of_connect(schema: &Json) -> Types {
    let fields = |of: &'_ Json| of["fields"].as_array().cloned().unwrap_or_default();
    let row = fields(schema).into_iter().find(|field| field["field"] == "after").unwrap_or_default();
    let column = |field: Json| Some((field["field"].as_str()?.to_string(), of_connect_field(&field)?));
    fields(&row).into_iter().filter_map(column).collect()
}

/// From the Avro schema of a Debezium message. Avro's own logical types are decoded already.
pub fn of_avro(envelope: &TableSchema) -> Types {
    let not_null =
        |json: &Json| json.as_array().into_iter().flatten().find(|branch| *branch != "null").unwrap_or(json).clone();
    let field = |record: &Json, name: &str| {
        record["fields"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|field| field["name"] == name)
            .map(|field| not_null(&field["type"]))
    };
    let avro: Json = serde_json::from_str(&envelope.avro_text()).unwrap_or_default();
    // The second image only names the first one's type.
    let images = ["before", "after"].map(|name| field(&avro, name).unwrap_or_default());
    let Some(Kind::Record(columns)) = envelope.column("after").map(|image| &image.data_type.kind) else {
        return Types::new();
    };
    let declared = columns.iter().filter_map(|column| {
        let written = images.iter().find_map(|image| field(image, &column.name))?;
        let named = written["connect.name"]
            .as_str()
            .filter(|_| matches!(column.data_type.kind, Kind::Int | Kind::Long | Kind::String));
        let data_type = column.arrow_field().data_type().clone();
        let item = if let DataType::List(item) = &data_type { item.data_type() } else { &data_type };
        let plain = (!item.is_nested()).then_some(Declared { data_type, spelling: Spelling::Plain });
        Some((column.name.clone(), named.and_then(|name| by_logical_name(name, &Json::Null)).or(plain)?))
    });
    declared.collect()
}

/// From a type as MySQL spells it, such as `decimal(10,2)` or `int(11) unsigned`.
pub fn of_mysql(spelled: &str) -> Declared {
    let lower = spelled.to_lowercase();
    let words: Vec<&str> = lower.split(['(', ')', ',', ' ']).filter(|word| !word.is_empty()).collect();
    let (is_unsigned, size) = (words.contains(&"unsigned"), |index: usize| words.get(index)?.parse::<u8>().ok());
    let data_type = match words.first().copied().unwrap_or_default() {
        "bigint" if is_unsigned => decimal(Some(20), 0),
        "int" | "integer" if is_unsigned => DataType::Int64,
        "tinyint" | "smallint" | "mediumint" | "int" | "integer" | "year" => DataType::Int32,
        "bigint" => DataType::Int64,
        "float" | "double" | "real" => DataType::Float64,
        "decimal" | "numeric" if size(1).is_some() => decimal(size(1), size(2).unwrap_or(0) as i8),
        "date" => DataType::Date32,
        "datetime" | "timestamp" => timestamp(),
        "binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" => {
            return Declared { data_type: DataType::Binary, spelling: Spelling::Latin1 };
        }
        _ => DataType::Utf8,
    };
    Declared { spelling: if data_type.is_temporal() { Spelling::MaybeZeroDate } else { Spelling::Plain }, data_type }
}

impl Spelling {
    /// The value as JSON that reads as what it means; `None` if it does already.
    pub fn respell(self, json: &str) -> Option<String> {
        if self == Self::Plain || !json.starts_with('[') {
            return self.respell_one(json);
        }
        // One level only, as nothing has limited the message's depth yet.
        let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
        let respelled = items.iter().map(|item| self.respell_one(item.get()).unwrap_or_else(|| item.get().into()));
        Some(format!("[{}]", respelled.collect::<Vec<_>>().join(",")))
    }

    fn respell_one(self, json: &str) -> Option<String> {
        let text = match self {
            Self::Plain => return None,
            Self::Base64 => hex::encode(BASE64_STANDARD.decode(serde_json::from_str::<String>(json).ok()?).ok()?),
            Self::Latin1 => {
                let text: String = serde_json::from_str(json).ok()?;
                hex::encode(text.chars().map(u8::try_from).collect::<Result<Vec<_>, _>>().ok()?)
            }
            Self::MaybeZeroDate => return json.starts_with("\"0000-00-00").then(|| "null".into()),
            Self::Days => {
                DateTime::from_timestamp(json.parse::<i64>().ok()?.checked_mul(86_400)?, 0)?.date_naive().to_string()
            }
            Self::Ticks(per_second) => {
                let ticks: i64 = json.parse().ok()?;
                let nanos = ticks.rem_euclid(per_second) * (1_000_000_000 / per_second);
                DateTime::from_timestamp(ticks.div_euclid(per_second), nanos as u32)?
                    .to_rfc3339_opts(SecondsFormat::AutoSi, true)
            }
            Self::Base64Decimal(scale) => {
                let value: Json = serde_json::from_str(json).ok()?;
                let scale = scale.or_else(|| value["scale"].as_i64()?.try_into().ok())?;
                let bytes = BASE64_STANDARD
                    .decode(value.as_str().or(value["value"].as_str())?)
                    .ok()
                    .filter(|bytes| bytes.len() <= 16)?;
                let digits = bytes[1.min(bytes.len())..]
                    .iter()
                    .fold(i128::from(*bytes.first()? as i8), |high, byte| high << 8 | i128::from(*byte));
                Decimal128Type::format_decimal(digits, u8::MAX, scale)
            }
        };
        Some(format!("\"{text}\""))
    }
}
