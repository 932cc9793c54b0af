//! The order in which a feed's events apply.

use std::collections::HashMap;

use super::events::{Event, Position};
use super::{Message, Place};

/// How far one partition has come.
#[derive(Default)]
struct Stream {
    epoch: u32,
    server: u64,
    reached: Position,
    logged: u64,
    /// The last event's own position, if it was placed at `reached` instead.
    overtaken: Option<Position>,
}

impl Stream {
    fn place(&mut self, event: &Event, is_positioned: bool) -> (u32, Position) {
        let has_failed_over =
            event.server != 0 && ![0, event.server].contains(&std::mem::replace(&mut self.server, event.server));
        let position = event.position.filter(|_| !event.is_snapshot);
        let goes_on = event.logged == self.logged && self.overtaken.is_some() && self.overtaken <= position;
        let is_newer_yet_behind =
            position.is_some_and(|at| at < self.reached) && (event.logged > self.logged || goes_on);
        // A binlog counts from its start again after a failover or a reset. In PostgreSQL's, transactions overlap.
        if is_positioned && (has_failed_over || (is_newer_yet_behind && !event.is_postgres)) {
            (self.epoch, self.reached) = (self.epoch + 1, Position::default());
        }
        self.overtaken = position.filter(|_| is_newer_yet_behind && event.is_postgres);
        let at = match position {
            _ if !is_positioned => event.time.max(self.reached),
            Some(position) if self.overtaken.is_none() => position,
            _ => self.reached,
        };
        (self.reached, self.logged) = (self.reached.max(at), self.logged.max(event.logged));
        (self.epoch, at)
    }
}

/// By log position where every event has one. Otherwise each partition keeps its order, and time decides between them.
pub fn sort(events: &mut [(&Message, Event)]) {
    let is_positioned = events.iter().all(|(_, event)| event.position.is_some() || event.is_snapshot);
    let mut streams: HashMap<Place, Stream> = HashMap::new();
    for (message, event) in events.iter_mut() {
        let stream = match &message.place {
            Place::Offset { partition, .. } => Place::Offset { partition: *partition, offset: 0 },
            // Files come one after another, so they are one stream.
            _ => Place::File("".into()),
        };
        event.order = streams.entry(stream).or_default().place(event, is_positioned);
    }
    events.sort_by_key(|(_, event)| event.order);
}
