//! One value of a change feed, as JSON that reads as what the database holds.

use arrow::datatypes::DataType;
use base64::prelude::{BASE64_STANDARD, Engine};

use super::connect_types::{Declared, Spelling};
use super::payload::Payload;
use crate::error::{Result, err};
use crate::format::merge_rule::UNAVAILABLE_VALUE;

/// A double keeps any number of so many.
const DOUBLE_DIGITS: usize = 15;
/// The mark of an unavailable value, in an array of UUIDs.
const UNAVAILABLE_UUID: &str = "b68a35a7-17ad-35b3-af2a-ae46edb4545a";

/// Debezium's marks for a large value that an update left alone, as text, bytes, arrays and a map.
pub fn unavailable_marks() -> Vec<String> {
    let texts = [UNAVAILABLE_VALUE.into(), BASE64_STANDARD.encode(UNAVAILABLE_VALUE), hex::encode(UNAVAILABLE_VALUE)];
    let mut marks: Vec<_> = texts.iter().flat_map(|text| [format!("\"{text}\""), format!("[\"{text}\"]")]).collect();
    marks.push(format!("[\"{UNAVAILABLE_UUID}\"]"));
    marks.push(format!("{{\"{UNAVAILABLE_VALUE}\":\"{UNAVAILABLE_VALUE}\"}}"));
    marks.push(format!("{:?}", UNAVAILABLE_VALUE.as_bytes()).replace(' ', ""));
    marks
}

/// What Debezium puts in place of a column that PostgreSQL did not log.
pub fn is_filler(json: &str) -> bool {
    ["\"\"", "0", "0.0", "false", "[]", "\"AA==\""].contains(&json) || json.starts_with("\"1970-01-01")
}

fn has_more_digits_than_a_double(json: &str) -> bool {
    let exact = json.trim_end_matches('0');
    let Some((_, fraction)) = exact.split_once('.').filter(|_| exact.len() > DOUBLE_DIGITS + 1) else { return false };
    let is_rounded =
        |value: f64| value.to_string() != exact && format!("{value:.*}", fraction.len()) != exact.trim_end_matches('.');
    !json.contains(['e', 'E']) && json.parse().is_ok_and(is_rounded)
}

/// `None` if it does already. `stored` is the type of the table's column, if it has one.
pub fn respell(
    payload: Payload,
    json: &str,
    declared: Option<&Declared>,
    stored: Option<&DataType>,
) -> Result<Option<String>> {
    let item = stored.map(|stored| if let DataType::List(item) = stored { item.data_type() } else { stored });
    let (is_text, is_stored) = (json.starts_with('"'), |test: fn(&DataType) -> bool| item.is_some_and(test));
    let as_text = || Ok(Some(serde_json::to_string(json)?));
    let spelling = match declared.map(|declared| (declared.spelling, &declared.data_type)) {
        _ if json == "null" => Spelling::Plain,
        // A JSON column may hold anything, and only Maxwell sends its values bare.
        _ if json.starts_with(['{', '[']) && payload == Payload::Maxwell && stored.is_none_or(DataType::is_string) => {
            return as_text();
        }
        // Hudi Streamer keeps Debezium's times as the numbers they come as.
        Some((Spelling::Days | Spelling::Ticks(_), _)) if is_stored(DataType::is_integer) => Spelling::Plain,
        Some((Spelling::Base64 | Spelling::Latin1, _)) if is_stored(DataType::is_string) => Spelling::Plain,
        Some((Spelling::Plain, DataType::Utf8)) if is_stored(DataType::is_integer) => {
            let text = json.trim_matches('"');
            if text.parse::<i64>().is_ok_and(|number| number.to_string() == text) {
                return Ok(None);
            }
            return Err(err!(Invalid, "the source has the text {json}, which the table's numbers cannot keep")
                .hint("ingest into a new table, in which the column is a string"));
        }
        Some((spelling, _)) => spelling,
        None if payload == Payload::Maxwell && is_stored(DataType::is_binary) => Spelling::Base64,
        None if stored.is_none() && has_more_digits_than_a_double(json) => return as_text(),
        None if is_stored(DataType::is_floating) && has_more_digits_than_a_double(json) => {
            return Err(err!(Invalid, "{json} has more digits than the table's column keeps")
                .hint("create the table beforehand, with a decimal column"));
        }
        None if is_text && is_stored(DataType::is_temporal) => Spelling::MaybeZeroDate,
        None if stored == Some(&DataType::Date32) && json.len() <= 7 => Spelling::Days,
        None if payload == Payload::Debezium && needs_a_schema(json, stored) => {
            return Err(err!(Invalid, "the message has no schema to say what {json} means")
                .hint("set value.converter.schemas.enable=true on the connector"));
        }
        None => Spelling::Plain,
    };
    Ok(spelling.respell(json))
}

/// Without one a time has no unit, a decimal in base64 no scale, and bytes no known encoding.
fn needs_a_schema(json: &str, stored: Option<&DataType>) -> bool {
    match stored {
        Some(DataType::Timestamp(..)) => true,
        Some(DataType::Binary) => hex::decode(json.trim_matches('"')).is_err(),
        Some(DataType::Decimal128(..)) => json.starts_with("\"+") || json.trim_matches('"').parse::<f64>().is_err(),
        _ => false,
    }
}
