//! Database change feeds, turned into rows that are each an upsert or a delete, in the order of the database's log.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use rayon::prelude::*;

use super::connect_types::{Declared, Types};
use super::events::{Change, Event, Image, Reader};
use super::payload::{Decoded, Payload};
use super::{Message, Rejects, order, plain, values};
use crate::connect::Expected;
use crate::error::{Kind, Result, Within, err};
use crate::format::options::INDEX_TYPE;
use crate::format::schema::is_meta_column;
use crate::write::{ACTION_COLUMN, RowAction};

/// What the table's settings mean for a feed.
#[derive(Debug, Default)]
pub struct FeedTarget {
    pub key_fields: Vec<String>,
    /// Empty where a key is found in any partition.
    pub partition_fields: Vec<String>,
    /// The user has said that a key may be in several partitions, and so that no row moves unless an event shows it.
    pub has_local_keys: bool,
    pub ordering_fields: Vec<String>,
    /// The ordering value is the place in the log. Otherwise each event wins over the stored row.
    pub follows_ordering: bool,
    /// The table keeps the stored value where a row has Debezium's mark for one that it could not read.
    pub fills_unavailable: bool,
}

/// Which of the database's tables is ingested.
#[derive(Debug, Default)]
pub struct Selection {
    pub pattern: Option<glob::Pattern>,
    /// Without a pattern: the one that has come so far.
    pub seen: Option<String>,
}

impl Selection {
    fn takes(&mut self, table: &str) -> Result<bool> {
        match &self.pattern {
            Some(pattern) => {
                Ok(pattern.matches(table) || table.rsplit_once('.').is_some_and(|(_, name)| pattern.matches(name)))
            }
            None if table.is_empty() || self.seen.get_or_insert_with(|| table.into()) == table => Ok(true),
            None => {
                Err(err!(Blocked, "the feed has rows of {} and of {table}", self.seen.as_deref().unwrap_or_default())
                    .hint("choose with --source-table DATABASE.TABLE, in which * stands for any text"))
            }
        }
    }
}

struct Flattener<'a> {
    payload: Payload,
    target: &'a FeedTarget,
    /// The table's columns.
    stored: HashMap<&'a str, &'a DataType>,
    unavailable_marks: Vec<String>,
}

fn value<'a>(image: &Image<'a>, path: &str) -> Option<&'a str> {
    let root = path.split(['.', ':']).next()?;
    image
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(root))
        .map(|(_, value)| value.get())
        .filter(|json| *json != "null")
}

impl Flattener<'_> {
    fn rows(&self, event: &Event) -> Result<Vec<Vec<u8>>> {
        let (FeedTarget { key_fields, partition_fields, .. }, mut rows) = (self.target, Vec::new());
        if let Some(why) = event.unsupported {
            return Err(err!(Invalid, "{why}"));
        }
        for Change { before, after } in &event.changes {
            let differs =
                |fields: &[String], before, after| fields.iter().any(|path| value(before, path) != value(after, path));
            let names_its_row = |before: &Image| key_fields.iter().any(|path| value(before, path).is_some());
            match (before, after) {
                (Some(before), Some(after))
                    if !differs(key_fields, before, after) && !differs(partition_fields, before, after) => {}
                (Some(before), _) if after.is_none() || names_its_row(before) => rows.push(self.delete(event, before)?),
                _ if event.is_update && !self.target.has_local_keys && self.may_move() => {
                    return Err(err!(
                        Blocked,
                        "an update does not say where its row was, so a row that changes partition would be there twice"
                    )
                    .hint(format!("add --global-key, or -o {INDEX_TYPE}=SIMPLE if no row ever changes partition")));
                }
                _ => {}
            }
            rows.extend(
                after.as_ref().map(|after| self.row(event, after, before.as_ref(), RowAction::Upsert)).transpose()?,
            );
        }
        Ok(rows)
    }

    fn is_key(&self, name: &str) -> bool {
        self.target.key_fields.iter().any(|key| key.eq_ignore_ascii_case(name))
    }

    fn may_move(&self) -> bool {
        self.target.partition_fields.iter().any(|field| !self.is_key(field))
    }

    fn stored(&self, name: &str) -> Option<&DataType> {
        let any_case =
            || self.stored.iter().find(|(stored, _)| stored.eq_ignore_ascii_case(name)).map(|(_, found)| found);
        self.stored.get(name).or_else(any_case).copied()
    }

    fn delete(&self, event: &Event, before: &Image) -> Result<Vec<u8>> {
        let is_filler = |json| event.is_postgres && values::is_filler(json);
        let is_unknown = |path: &&String| !self.is_key(path) && value(before, path).is_none_or(is_filler);
        let is_bare = || before.keys().all(|name| is_unknown(&name) || self.is_key(name));
        if let Some(field) = self.target.partition_fields.iter().find(is_unknown).filter(|_| is_bare()) {
            return Err(err!(Invalid, "the old row has no {field}, so its partition is not known")
                .hint("have the database log whole rows, or add --global-key"));
        }
        self.row(
            event,
            before,
            None,
            if self.target.follows_ordering { RowAction::OrderedDelete } else { RowAction::Delete },
        )
    }

    fn row(&self, event: &Event, image: &Image, before: Option<&Image>, action: RowAction) -> Result<Vec<u8>> {
        let mut row = format!("{{\"{ACTION_COLUMN}\":{}", action as u8).into_bytes();
        let mut add = |name: &str, json: &str| {
            row.push(b',');
            serde_json::to_writer(&mut row, name).map(|()| row.extend([b":", json.as_bytes()].concat()))
        };
        let is_unavailable = |json: &str| self.unavailable_marks.iter().any(|mark| mark == json);
        for (name, raw) in image.iter().filter(|(name, _)| !is_meta_column(name) && *name != ACTION_COLUMN) {
            let mut json = raw.get();
            if is_unavailable(json) && action == RowAction::Upsert {
                match before.and_then(|before| value(before, name)).filter(|old| !is_unavailable(old)) {
                    Some(old) => json = old,
                    None if self.target.fills_unavailable && json.starts_with('"') => {}
                    None => {
                        return Err(err!(Invalid, "the database did not log the unchanged value of {name}")
                            .hint("set REPLICA IDENTITY FULL on the source table"));
                    }
                }
            }
            let declared = event.types.as_ref().and_then(|types| types.get(name));
            let respelled = values::respell(self.payload, json, declared, self.stored(name));
            add(name, respelled.within(format_args!("column {name}"))?.as_deref().unwrap_or(json))?;
        }
        let is_wanted = |name: &str| {
            self.target.ordering_fields.iter().any(|field| field == name) || self.stored.contains_key(name)
        };
        if EVENT_COLUMNS.iter().any(|name| is_wanted(name)) {
            for (name, json) in event.columns().into_iter().filter(|(name, _)| is_wanted(name)) {
                add(name, &json.to_string())?;
            }
        }
        row.push(b'}');
        Ok(row)
    }
}

/// A table that has any of the columns in which Hudi Streamer describes an event has one of these.
const EVENT_COLUMNS: [&str; 4] = ["_change_operation_type", "_event_lsn", "_event_seq", "_event_pos"];

/// `types` are those that an Avro message's schema declared, by message.
pub fn decode(
    payload: Payload,
    messages: &[(Message, Option<Arc<Types>>)],
    (target, selection): (&FeedTarget, &mut Selection),
    expected: &Expected,
    rejects: &mut Rejects,
) -> Result<Decoded> {
    let read = messages.par_iter().map_init(Reader::default, |reader, (message, types)| {
        (message, reader.read(payload, &message.value, types.clone()))
    });
    let mut events = Vec::new();
    for (message, event) in read.collect::<Vec<_>>() {
        match event {
            Ok(Some(event)) if selection.takes(&event.table)? => events.push((message, event)),
            Ok(_) => {}
            Err(error) => _ = rejects.insert(message.place.clone(), error),
        }
    }
    order::sort(&mut events);
    let columns = expected.schema.iter().flat_map(|schema| schema.arrow.fields());
    let stored = columns.map(|field| (field.name().as_str(), field.data_type())).collect();
    let (flattener, mut rows) =
        (Flattener { payload, target, stored, unavailable_marks: values::unavailable_marks() }, Vec::new());
    for (message, found) in
        events.par_iter().map(|(message, event)| (message, flattener.rows(event))).collect::<Vec<_>>()
    {
        match found {
            Ok(found) => {
                rows.extend(found.into_iter().map(|row| Message { place: message.place.clone(), value: row.into() }))
            }
            Err(error) if error.kind == Kind::Blocked => return Err(error.within(&message.place)),
            Err(error) => _ = rejects.insert(message.place.clone(), error),
        }
    }
    let mut declarations: Vec<&Arc<Types>> = events.iter().filter_map(|(_, event)| event.types.as_ref()).collect();
    declarations.dedup_by(|a, b| Arc::ptr_eq(a, b));
    let declared: HashMap<&String, &Declared> = declarations.into_iter().flat_map(|types| types.iter()).collect();
    let mut decoded = plain::decode(rows, expected, rejects);
    let typed = |field: &Arc<Field>| match declared.get(field.name()) {
        Some(declared) if declared.data_type.is_nested() || !field.data_type().is_nested() => {
            Field::clone(field).with_data_type(declared.data_type.clone())
        }
        _ => Field::clone(field),
    };
    // A type that is only guessed from values widens nothing.
    let is_known = |field: &Arc<Field>| {
        declared.contains_key(field.name()) || field.name().starts_with('_') || field.data_type().is_nested()
    };
    let fields = decoded.input.schema.fields();
    decoded.input.widens = fields.iter().all(is_known);
    decoded.input.schema = Arc::new(Schema::new(fields.iter().map(typed).collect::<Vec<_>>()));
    Ok(decoded)
}
