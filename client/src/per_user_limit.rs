//! Limits how many of something, such as open calls, a daemon holds for each user at once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::sync::Semaphore;

#[derive(Clone)]
pub struct PerUserLimit {
    permits_per_user: usize,
    users: Arc<Mutex<HashMap<String, Arc<Semaphore>>>>,
}

impl PerUserLimit {
    pub fn new(permits_per_user: usize) -> Self {
        Self { permits_per_user, users: Arc::default() }
    }

    pub fn for_user(&self, user: &str) -> Arc<Semaphore> {
        let mut users = self.users.lock().expect("no panic under this lock");
        users.entry(user.into()).or_insert_with(|| Arc::new(Semaphore::new(self.permits_per_user))).clone()
    }
}
