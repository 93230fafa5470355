//! The socket on which `berth adopt` tells the agent that a user is logging in.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::mpsc::Sender;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixListener;
use tokio::sync::oneshot;

use super::event::Event;
use crate::Error;
use crate::os::files;

const TIMEOUT: Duration = Duration::from_secs(2);

/// Only the agent's own user can connect.
pub fn listen(path: &Path) -> Result<UnixListener, Error> {
    let listen = || {
        files::if_present(fs::remove_file(path))?;
        let listener = files::with_short_path(path, |short| UnixListener::bind(short))?;
        fs::set_permissions(path, Permissions::from_mode(0o600)).map(|()| listener)
    };
    listen().map_err(Error::file("listen on", path))
}

/// Reads a user's name from each connection, and answers with the key of the attempt that the login should join.
pub async fn serve(listener: UnixListener, events: Sender<Event>) {
    loop {
        let Ok((mut login, _)) = listener.accept().await else {
            tokio::time::sleep(TIMEOUT).await;
            continue;
        };
        let answer = async {
            let (mut user, (reply, attempt)) = (String::new(), oneshot::channel());
            (&mut login).take(256).read_to_string(&mut user).await.ok()?;
            events.send(Event::Login(user, reply)).ok()?;
            login.write_all(attempt.await.ok()??.to_string().as_bytes()).await.ok()
        };
        let _ = tokio::time::timeout(TIMEOUT, answer).await;
    }
}
