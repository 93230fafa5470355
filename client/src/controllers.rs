//! The controllers that a client may ask: those that it was given, and the members that it has heard of since.
//! `retry` goes through them.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use crate::address::Address;
use crate::connection::ControllerConnection;
use crate::metadata::members_from_metadata;

type OnMembersChanged = Box<dyn Fn(&[Address]) + Send + Sync>;

pub(crate) struct Controllers {
    /// How many controllers the client was given. Their connections come first.
    pub given: usize,
    known: Mutex<KnownControllers>,
    /// The position of the controller that answered last.
    pub current: AtomicUsize,
    /// `None` for a client that uses only the controllers that it was given.
    on_members_changed: Option<OnMembersChanged>,
}

#[derive(Clone)]
pub(crate) struct KnownControllers {
    pub connections: Arc<[Arc<ControllerConnection>]>,
    pub members: Arc<[Address]>,
}

impl Controllers {
    pub fn fixed(given: &[Address]) -> Self {
        let connections = given.iter().map(|address| Arc::new(ControllerConnection::new(address.clone()))).collect();
        let known = Mutex::new(KnownControllers { connections, members: Arc::default() });
        Self { given: given.len(), known, current: AtomicUsize::new(0), on_members_changed: None }
    }

    pub fn following(given: &[Address], members: Vec<Address>, on_change: OnMembersChanged) -> Self {
        let controllers = Self { on_members_changed: Some(on_change), ..Self::fixed(given) };
        controllers.set_members(members);
        // A host that is gone may cost a whole timeout, so former members are not asked first.
        let KnownControllers { connections, members } = controllers.known();
        let first = connections.iter().position(|connection| members.contains(&connection.address));
        controllers.current.store(first.unwrap_or(0), Ordering::Relaxed);
        controllers
    }

    fn lock(&self) -> MutexGuard<'_, KnownControllers> {
        self.known.lock().expect("no panic under this lock")
    }

    pub fn known(&self) -> KnownControllers {
        self.lock().clone()
    }

    /// Learns the members from a reply. The address that `answered` is counted among them, since it may be another name
    /// for one.
    pub fn update_members(&self, metadata: &tonic::metadata::MetadataMap, answered: &Address) {
        let Some(on_change) = &self.on_members_changed else { return };
        let mut members = members_from_metadata(metadata);
        if members.is_empty() {
            return;
        }
        if !members.contains(answered) {
            members.push(answered.clone());
        }
        members.sort();
        if *self.lock().members != *members {
            on_change(&members);
            self.set_members(members);
        }
    }

    fn set_members(&self, members: Vec<Address>) {
        let mut known = self.lock();
        let mut connections = known.connections[..self.given].to_vec();
        for address in &members {
            if !connections.iter().any(|connection| connection.address == *address) {
                let open = known.connections.iter().find(|connection| connection.address == *address).cloned();
                connections.push(open.unwrap_or_else(|| Arc::new(ControllerConnection::new(address.clone()))));
            }
        }
        *known = KnownControllers { connections: connections.into(), members: members.into() };
    }

    /// Moves to the next controller. From one of the given controllers, it moves only to another of those.
    pub fn advance(&self) {
        let current = self.current.load(Ordering::Relaxed);
        self.current
            .store(if current < self.given { (current + 1) % self.given } else { current + 1 }, Ordering::Relaxed);
    }
}
