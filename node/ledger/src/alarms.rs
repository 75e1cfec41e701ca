//! The alarms that are raised.

use scrutineer_protocol::alarm::{Alarm, AlarmKind};

use crate::error::Result;
use crate::reader::Reader;
use crate::tables::ALARMS;
use crate::update::Update;

impl Reader {
    pub fn alarm(&self, kind: AlarmKind) -> Result<Option<Alarm>> {
        self.store.get(&ALARMS.row(kind))
    }

    pub fn alarms(&self) -> Result<Vec<Alarm>> {
        self.store.scan(&ALARMS).collect()
    }
}

impl Update<'_> {
    /// `None` clears it.
    pub fn alarm(&mut self, kind: AlarmKind, alarm: Option<Alarm>) {
        self.batch.put_or_delete(&ALARMS.row(kind), alarm.as_ref());
    }
}
