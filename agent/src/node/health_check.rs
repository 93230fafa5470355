//! Runs the site's health check at intervals, on a thread of its own.

use std::thread;
use std::time::Duration;

use tokio::sync::watch;

use crate::exec::site_script;
use crate::{Error, Scripts};

/// How long a starting agent waits for its first health check before it goes on without.
const FIRST_CHECK_TIMEOUT: Duration = Duration::from_secs(3);

/// Gives why the site's health check last failed, if it did.
pub async fn check_health(node: String, scripts: &Scripts) -> Result<watch::Receiver<Option<String>>, Error> {
    let (verdict, mut receiver) = watch::channel(None);
    if let Some(program) = scripts.health_check.clone() {
        let (interval, limit) = (scripts.health_interval, scripts.limit);
        let check = move || {
            while verdict
                .send(site_script::run("health check", &program, &[("BERTH_NODE", node.clone())], limit).err())
                .is_ok()
            {
                thread::sleep(interval);
            }
        };
        thread::Builder::new().name("health".into()).spawn(check).map_err(Error::system("start a thread"))?;
        let _ = tokio::time::timeout(FIRST_CHECK_TIMEOUT, receiver.changed()).await;
    }
    Ok(receiver)
}
