//! One controller's state machine, over rows of which the latest may not survive a restart.

use std::collections::VecDeque;

use berth_controller::state::{Effects, MemoryTables, RowChange, State, belongs_in_snapshot};

use crate::time::BootRecord;

const MAX_UNSYNCED: usize = 12;

#[derive(Default)]
pub struct Replica {
    pub state: State,
    pub tables: MemoryTables,
    /// The index of the last proposal applied.
    pub applied: usize,
    pub down: bool,
    /// How far its own clock is off: by a small skew, and by a large step.
    pub skew: i64,
    pub step: i64,
    /// Its kernel says that the clock is synchronised, whenever that is so.
    pub has_time_service: bool,
    pub boot_record: BootRecord,
    /// For each of the last proposals, the rows as they were before it.
    undo: VecDeque<Vec<RowChange>>,
}

impl Replica {
    /// It starts as if its first leader had raised the version, so that its rows include the digest.
    pub fn new() -> Self {
        let mut replica = Self::default();
        replica.apply(&replica.state.upgrade_proposal().expect("an empty ledger has the first version"));
        Self { applied: 0, undo: VecDeque::new(), ..replica }
    }

    pub fn apply(&mut self, proposal: &[u8]) -> Effects {
        let effects = self.state.apply(proposal, &self.tables).expect("a committed proposal decodes");
        let undo = effects.rows.iter().map(|(key, value)| (key.clone(), self.write(key, value.clone()))).collect();
        if self.undo.len() == MAX_UNSYNCED {
            self.undo.pop_front();
        }
        self.undo.push_back(undo);
        self.applied += 1;
        effects
    }

    /// Starts again from its rows, less those of the last `lost` proposals.
    pub fn restart(&mut self, lost: usize) {
        for _ in 0..lost.min(self.undo.len()) {
            for (key, old) in self.undo.pop_back().into_iter().flatten().rev() {
                self.write(&key, old);
            }
            self.applied -= 1;
        }
        self.state = State::load(&self.tables).expect("stored rows load");
        self.down = false;
    }

    pub fn install(&mut self, source: &Self) {
        (self.tables, self.applied) = (source.tables.clone(), source.applied);
        self.tables.retain(|key, _| belongs_in_snapshot(key));
        self.undo.clear();
        self.restart(0);
    }

    /// It begins a new log, and stays down.
    pub fn restore(&mut self, tables: MemoryTables) {
        self.state = State::load(&tables).expect("the backup loads");
        (self.tables, self.applied) = (tables, 0);
        self.undo.clear();
    }

    /// Returns what was there.
    fn write(&mut self, key: &[u8], value: Option<Vec<u8>>) -> Option<Vec<u8>> {
        match value {
            Some(value) => self.tables.insert(key.to_vec(), value),
            None => self.tables.remove(key),
        }
    }
}
