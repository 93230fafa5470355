//! The controllers that a client may ask: those that it was given, and the members that it has heard of since.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use crate::address::Address;
use crate::connection::ControllerConnection;
use crate::metadata::members_from_metadata;

type OnMembersChanged = Box<dyn Fn(&[Address]) + Send + Sync>;

pub(crate) struct Controllers {
    /// How many were given. Their links come first.
    pub given: usize,
    known: Mutex<KnownControllers>,
    /// The place of the one that answered last.
    pub current: AtomicUsize,
    /// Unset for a client that keeps to those that it was given.
    on_members_changed: Option<OnMembersChanged>,
}

#[derive(Clone)]
pub(crate) struct KnownControllers {
    pub connections: Arc<[Arc<ControllerConnection>]>,
    pub members: Arc<[Address]>,
}

impl Controllers {
    pub fn fixed(given: &[Address]) -> Self {
        let links = given.iter().map(|address| Arc::new(ControllerConnection::new(address.clone()))).collect();
        let known = Mutex::new(KnownControllers { connections: links, members: Arc::default() });
        Self { given: given.len(), known, current: AtomicUsize::new(0), on_members_changed: None }
    }

    pub fn following(given: &[Address], members: Vec<Address>, remember: OnMembersChanged) -> Self {
        let controllers = Self { on_members_changed: Some(remember), ..Self::fixed(given) };
        controllers.set_members(members);
        // A host that is gone may cost a whole timeout, so former members are not asked first.
        let KnownControllers { connections: links, members } = controllers.known();
        let first = links.iter().position(|link| members.contains(&link.address));
        controllers.current.store(first.unwrap_or(0), Ordering::Relaxed);
        controllers
    }

    fn lock(&self) -> MutexGuard<'_, KnownControllers> {
        self.known.lock().expect("no panic under this lock")
    }

    pub fn known(&self) -> KnownControllers {
        self.lock().clone()
    }

    /// Takes the members from a reply. `answered` counts among them, since it may be another name for one.
    pub fn update_members(&self, metadata: &tonic::metadata::MetadataMap, answered: &Address) {
        let Some(remember) = &self.on_members_changed else { return };
        let mut members = members_from_metadata(metadata);
        if members.is_empty() {
            return;
        }
        if !members.contains(answered) {
            members.push(answered.clone());
        }
        members.sort();
        if *self.lock().members != *members {
            remember(&members);
            self.set_members(members);
        }
    }

    fn set_members(&self, members: Vec<Address>) {
        let mut known = self.lock();
        let mut links = known.connections[..self.given].to_vec();
        for address in &members {
            if !links.iter().any(|link| link.address == *address) {
                let open = known.connections.iter().find(|link| link.address == *address).cloned();
                links.push(open.unwrap_or_else(|| Arc::new(ControllerConnection::new(address.clone()))));
            }
        }
        *known = KnownControllers { connections: links.into(), members: members.into() };
    }

    /// Stays among those that were given, if it is there.
    pub fn advance(&self) {
        let at = self.current.load(Ordering::Relaxed);
        self.current.store(if at < self.given { (at + 1) % self.given } else { at + 1 }, Ordering::Relaxed);
    }
}
