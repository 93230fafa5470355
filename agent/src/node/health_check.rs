//! Runs the site's health check at intervals, on a thread of its own.

use std::thread;
use std::time::Duration;

use tokio::sync::watch;

use crate::exec::site_script;
use crate::os::threads;
use crate::{Error, Scripts};

/// How long a starting agent waits for its first health check before it goes on without one.
const FIRST_CHECK_TIMEOUT: Duration = Duration::from_secs(3);

/// Returns a channel that holds why the check last failed, or `None` while it passes.
pub async fn check_health(node: String, scripts: &Scripts) -> Result<watch::Receiver<Option<String>>, Error> {
    let (verdict, mut receiver) = watch::channel(None);
    let Some(program) = scripts.health_check.clone() else { return Ok(receiver) };
    let (interval, limit) = (scripts.health_interval, scripts.limit);
    let check_periodically = move || {
        loop {
            let outcome = site_script::run("health check", &program, &[("BERTH_NODE", node.clone())], limit);
            if verdict.send(outcome.err().map(|error| error.to_string())).is_err() {
                return;
            }
            thread::sleep(interval);
        }
    };
    threads::spawn("health", check_periodically)?;
    let _ = tokio::time::timeout(FIRST_CHECK_TIMEOUT, receiver.changed()).await;
    Ok(receiver)
}
