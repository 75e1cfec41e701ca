//! Reads a trace in Chrome's JSON format, as PyTorch writes it, with one event in memory at a time.

use std::cell::Cell;
use std::fmt::{self, Formatter};
use std::io::{BufReader, Read};

use serde::de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::limited::Limited;

/// For one event, and for all that lies before the first or after the last.
const MOST_EVENT_BYTES: u64 = 4 << 20;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Event {
    /// `X` for something that took time.
    #[serde(rename = "ph")]
    pub phase: String,
    #[serde(rename = "cat")]
    pub category: String,
    pub name: String,
    /// This and the next may be numbers or names.
    #[serde(rename = "pid")]
    pub process: Value,
    #[serde(rename = "tid")]
    pub thread: Value,
    #[serde(rename = "ts")]
    pub start_micros: f64,
    #[serde(rename = "dur")]
    pub micros: f64,
}

/// Gives each event to `on_event`, whose error ends the reading.
pub(super) fn for_each(
    trace: impl Read,
    on_event: impl FnMut(Event) -> Result<(), &'static str>,
) -> serde_json::Result<()> {
    let room = Cell::new(MOST_EVENT_BYTES);
    let limited = Limited::new(trace, &room, "an event is too long");
    let mut json = serde_json::Deserializer::from_reader(BufReader::new(limited));

    let mut events = Events {
        on_event,
        room: &room,
    };
    json.deserialize_map(&mut events)?;
    json.end()
}

/// Visits the trace's outer object, and then the list of events in it.
struct Events<'a, F> {
    on_event: F,
    room: &'a Cell<u64>,
}

impl<'de, F> Visitor<'de> for &mut Events<'_, F>
where
    F: FnMut(Event) -> Result<(), &'static str>,
{
    type Value = ();

    fn expecting(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object with a list called `traceEvents`")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while let Some(key) = fields.next_key::<String>()? {
            if key == "traceEvents" {
                fields.next_value_seed(&mut *self)?;
            } else {
                fields.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut events: A) -> Result<(), A::Error> {
        while let Some(event) = events.next_element::<Event>()? {
            (self.on_event)(event).map_err(A::Error::custom)?;
            self.room.set(MOST_EVENT_BYTES);
        }
        Ok(())
    }
}

impl<'de, F> DeserializeSeed<'de> for &mut Events<'_, F>
where
    F: FnMut(Event) -> Result<(), &'static str>,
{
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, list: D) -> Result<(), D::Error> {
        list.deserialize_seq(self)
    }
}
