//! Named threads that run until their work ends.

use std::thread;

use crate::Error;

pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), Error> {
    thread::Builder::new().name(name.into()).spawn(work).map(drop).map_err(Error::system("start a thread"))
}
