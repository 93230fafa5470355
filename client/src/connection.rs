//! A connection to one controller, which is made again when the credentials change.

use std::sync::{Arc, Mutex};

use tonic::transport::Channel;

use crate::address::Address;
use crate::credentials::{Credentials, LoadedCredentials};

/// A connection to one controller, which is made anew when the credentials change.
pub struct ControllerConnection {
    pub address: Address,
    cached: Mutex<Option<(Arc<LoadedCredentials>, Channel)>>,
}

impl ControllerConnection {
    pub fn new(address: Address) -> Self {
        Self { address, cached: Mutex::default() }
    }

    pub fn channel(&self, credentials: &Credentials) -> Channel {
        let current = credentials.current();
        let mut cached = self.cached.lock().expect("no panic under this lock");
        cached.take_if(|(made_with, _)| !Arc::ptr_eq(made_with, &current));
        let (_, channel) =
            cached.get_or_insert_with(|| (current.clone(), self.address.channel(current.client_tls_config())));
        channel.clone()
    }
}
