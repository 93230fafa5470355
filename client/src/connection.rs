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
        let (current, mut made) = (credentials.current(), self.cached.lock().expect("no panic under this lock"));
        made.take_if(|(material, _)| !Arc::ptr_eq(material, &current));
        made.get_or_insert_with(|| (current.clone(), self.address.channel(current.client_tls_config()))).1.clone()
    }
}
