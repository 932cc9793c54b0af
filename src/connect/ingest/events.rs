//! One message of Debezium, Canal or Maxwell. Values stay the text they came as, so that no digit is lost.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value as Json, json};

use super::connect_types::{self, Types};
use super::payload::Payload;
use crate::error::{Error, Result, err};

pub type Image<'a> = IndexMap<String, &'a RawValue>;
/// Compared as it stands.
pub type Position = [u64; 3];

const TRUNCATED: &str = "the source table was truncated, which lakedeck does not follow by itself";

pub struct Change<'a> {
    pub before: Option<Image<'a>>,
    /// `None` for a delete.
    pub after: Option<Image<'a>>,
}

#[derive(Default)]
pub struct Event<'a> {
    /// `database.table`, as far as the message says.
    pub table: String,
    pub changes: Vec<Change<'a>>,
    pub unsupported: Option<&'static str>,
    pub types: Option<Arc<Types>>,
    pub position: Option<Position>,
    /// Whose log the position is in; zero if not known.
    pub server: u64,
    /// Read from the table rather than from the log, so its position says little.
    pub is_snapshot: bool,
    /// Debezium may then lack the old row.
    pub is_update: bool,
    pub is_postgres: bool,
    /// Rises with the log, but not strictly.
    pub time: Position,
    /// When the database made the change, in the feed's own unit.
    pub logged: u64,
    pub order: (u32, Position),
    debezium: Option<(String, Option<u64>, Origin)>,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    schema: Option<&'a RawValue>,
    payload: Option<Box<Envelope<'a>>>,
    before: Option<Image<'a>>,
    after: Option<Image<'a>>,
    op: Option<String>,
    ts_ms: Option<u64>,
    source: Option<Origin>,
    /// Of schema changes, and of transactions' bounds.
    ddl: Option<&'a RawValue>,
    status: Option<&'a RawValue>,
}

#[derive(Deserialize, Default)]
struct Origin {
    connector: Option<String>,
    name: Option<String>,
    db: Option<String>,
    schema: Option<String>,
    table: Option<String>,
    ts_ms: Option<u64>,
    server_id: Option<u64>,
    file: Option<String>,
    pos: Option<u64>,
    row: Option<u64>,
    #[serde(default)]
    lsn: Json,
    #[serde(default, rename = "txId")]
    transaction: Json,
    xmin: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Canal<'a> {
    #[serde(borrow)]
    data: Option<Vec<Image<'a>>>,
    old: Option<Vec<Option<Image<'a>>>>,
    r#type: String,
    is_ddl: Option<bool>,
    database: Option<String>,
    table: Option<String>,
    es: Option<u64>,
    id: Option<i64>,
    mysql_type: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Maxwell<'a> {
    #[serde(borrow)]
    data: Option<Image<'a>>,
    old: Option<Image<'a>>,
    r#type: String,
    database: Option<String>,
    table: Option<String>,
    ts: Option<u64>,
    xid: Option<u64>,
    xoffset: Option<u64>,
    position: Option<String>,
    server_id: Option<u64>,
}

fn qualified(names: &[&Option<String>]) -> String {
    names.iter().filter_map(|name| name.as_deref()).collect::<Vec<_>>().join(".")
}

/// The number that ends a binlog file's name.
fn file_number(name: &str) -> Option<u64> {
    name.rsplit('.').next()?.parse().ok()
}

fn is_tombstone(value: &[u8]) -> bool {
    let is_empty = |json: Json| json.is_null() || json == json!({"schema": null, "payload": null});
    value.len() < 64 && serde_json::from_slice(value).is_ok_and(is_empty)
}

/// Canal and Maxwell give only the old values that changed.
fn change<'a>(kind: &str, data: Image<'a>, old: Option<Image<'a>>) -> Change<'a> {
    if kind == "delete" {
        return Change { before: Some(data), after: None };
    }
    Change { before: old.map(|old| data.clone().into_iter().chain(old).collect()), after: Some(data) }
}

/// Remembers the types that messages declare, since each repeats them.
#[derive(Default)]
pub struct Reader<'a>(HashMap<&'a str, Arc<Types>>);

impl<'a> Reader<'a> {
    /// `None` for a message that changes no row.
    pub fn read(&mut self, payload: Payload, value: &'a [u8], types: Option<Arc<Types>>) -> Result<Option<Event<'a>>> {
        let unlike = |why: &dyn std::fmt::Display| err!(Invalid, "it is not a {payload:?} message: {why}");
        let unread =
            |error: serde_json::Error| unlike(&error.to_string().replace(" at line 1 column", " at character"));
        match payload {
            _ if is_tombstone(value) => Ok(None),
            Payload::Canal => self.canal(serde_json::from_slice(value).map_err(unread)?, &unlike),
            Payload::Maxwell => maxwell(serde_json::from_slice(value).map_err(unread)?, &unlike),
            _ => self.debezium(serde_json::from_slice(value).map_err(unread)?, types, &unlike),
        }
    }

    fn types(&mut self, declared: &'a RawValue, parse: impl Fn(&Json) -> Types) -> Arc<Types> {
        let parsed = || Arc::new(parse(&serde_json::from_str(declared.get()).unwrap_or_default()));
        self.0.entry(declared.get()).or_insert_with(parsed).clone()
    }

    fn debezium(
        &mut self,
        mut outer: Envelope<'a>,
        types: Option<Arc<Types>>,
        unlike: Unlike,
    ) -> Result<Option<Event<'a>>> {
        let types = types.or_else(|| outer.schema.map(|schema| self.types(schema, connect_types::of_connect)));
        let Envelope { before, after, op, ts_ms, source, ddl, status, .. } =
            outer.payload.take().map_or(outer, |inner| *inner);
        let has_no_rows = before.is_none() && after.is_none();
        let Some(op) = op else {
            let is_aside = has_no_rows && (ts_ms.is_some() || ddl.is_some() || status.is_some());
            return if is_aside { Ok(None) } else { Err(unlike(&"it has no op")) };
        };
        let changes = match (op.as_str(), before, after) {
            ("c" | "r" | "u", before, after @ Some(_)) => vec![Change { before, after }],
            ("d", before @ Some(_), _) => vec![Change { before, after: None }],
            ("t", ..) => Vec::new(),
            ("m", ..) => return Ok(None),
            _ => return Err(unlike(&format!("its op is {op}, or it lacks the row for that"))),
        };
        let origin = source.unwrap_or_default();
        let in_binlog = origin.file.as_deref().and_then(file_number).zip(origin.pos);
        Ok(Some(Event {
            table: qualified(&[&origin.db, &origin.schema, &origin.table]),
            changes,
            unsupported: (op == "t").then_some(TRUNCATED),
            types,
            position: (in_binlog.map(|(file, at)| [file, at, origin.row.unwrap_or(0)]))
                .or(origin.lsn.as_u64().map(|lsn| [0, lsn, 0])),
            server: origin.server_id.unwrap_or(0),
            is_snapshot: op == "r",
            is_update: op == "u",
            is_postgres: origin.lsn.is_u64() || origin.connector.as_deref() == Some("postgresql"),
            time: [ts_ms.unwrap_or(0), 0, 0],
            logged: origin.ts_ms.unwrap_or(0),
            debezium: Some((op, ts_ms, origin)),
            ..Event::default()
        }))
    }

    fn canal(&mut self, message: Canal<'a>, unlike: Unlike) -> Result<Option<Event<'a>>> {
        let (kind, mut old) = (message.r#type.to_lowercase(), message.old.into_iter().flatten());
        let changes = match (kind.as_str(), message.data) {
            ("truncate", _) => Vec::new(),
            ("insert" | "init" | "update" | "delete", Some(rows)) => {
                rows.into_iter().map(|data| change(&kind, data, old.next().flatten())).collect()
            }
            (kind, _) if message.is_ddl == Some(true) || kind == "query" || kind.contains("heartbeat") => {
                return Ok(None);
            }
            _ => return Err(unlike(&format!("its type is {}, or it lacks the data for that", message.r#type))),
        };
        let of_mysql = |types: &Json| {
            let spelled = types.as_object().into_iter().flatten();
            spelled
                .filter_map(|(name, spelled)| Some((name.clone(), connect_types::of_mysql(spelled.as_str()?))))
                .collect()
        };
        Ok(Some(Event {
            table: qualified(&[&message.database, &message.table]),
            changes,
            unsupported: (kind == "truncate").then_some(TRUNCATED),
            types: message.mysql_type.map(|types| self.types(types, of_mysql)),
            time: [message.es.unwrap_or(0), message.id.unwrap_or(0).max(0) as u64, 0],
            ..Event::default()
        }))
    }
}

type Unlike<'a> = &'a dyn Fn(&dyn std::fmt::Display) -> Error;

fn maxwell<'a>(message: Maxwell<'a>, unlike: Unlike) -> Result<Option<Event<'a>>> {
    let changes = match (message.r#type.as_str(), message.data) {
        (kind @ ("insert" | "bootstrap-insert" | "update" | "delete"), Some(data)) => {
            vec![change(kind, data, message.old)]
        }
        (kind, _) if ["bootstrap-", "table-", "database-", "heartbeat"].iter().any(|start| kind.starts_with(start)) => {
            return Ok(None);
        }
        (kind, _) => return Err(unlike(&format!("its type is {kind}, or it lacks the data for that"))),
    };
    // The last row of a transaction has no number in it.
    let row = message.xoffset.unwrap_or(u64::MAX);
    let position = message.position.as_ref().and_then(|text| text.rsplit_once(':'));
    Ok(Some(Event {
        table: qualified(&[&message.database, &message.table]),
        changes,
        position: position.and_then(|(file, at)| Some([file_number(file)?, at.parse().ok()?, row])),
        server: message.server_id.unwrap_or(0),
        is_snapshot: message.r#type == "bootstrap-insert",
        time: [message.ts.unwrap_or(0), message.xid.unwrap_or(0), row],
        logged: message.ts.unwrap_or(0),
        ..Event::default()
    }))
}

impl Event<'_> {
    /// The columns in which Hudi Streamer describes an event. Without an LSN, the binlog position stands for one.
    pub fn columns(&self) -> Vec<(&'static str, Json)> {
        let lsn = self.position.map(|[file, at, _]| (file << 32) + at);
        let Some((op, ts_ms, origin)) = &self.debezium else { return vec![("_event_lsn", json!(lsn))] };
        let sequence = origin.file.as_ref().and_then(|file| file.rsplit('.').next()).zip(origin.pos);
        vec![
            ("_change_operation_type", json!(op)),
            ("_upstream_event_processed_ts_ms", json!(ts_ms)),
            ("db_shard_source_partition", json!(origin.name)),
            ("db_schema_source_partition", json!(origin.schema)),
            ("_event_origin_ts_ms", json!(origin.ts_ms)),
            ("_event_bin_file", json!(origin.file)),
            ("_event_pos", json!(origin.pos)),
            ("_event_row", json!(origin.row)),
            ("_event_seq", json!(sequence.map(|(file, at)| format!("{file}.{at}")))),
            ("_event_tx_id", origin.transaction.clone()),
            ("_event_lsn", json!(lsn)),
            ("_event_xmin", json!(origin.xmin)),
        ]
    }
}
