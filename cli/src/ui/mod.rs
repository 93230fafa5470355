//! `berth ui`: the web page, served on loopback by a process that holds the user's own certificate.

mod actions;
mod assets;
mod feed;
mod guard;

use std::net::{Ipv4Addr, SocketAddr};
use std::process::{ExitCode, Stdio};
use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::routing::{get, post};
use axum::{Router, middleware};
use berth_cli_common::connection::session::Session;
use berth_cli_common::failure::{Context, Result};
use berth_cli_common::global_flags::GlobalFlags;
use berth_cli_common::interrupts::Interrupts;
use berth_cli_common::terminal;
use clap::Args;
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::net::TcpListener;

use self::guard::Secret;
use crate::output::{self, Report};

/// Room for a reservation that names a few thousand nodes.
const MAX_BODY_BYTES: usize = 256 << 10;

const AFTER_HELP: &str = "\
The page acts as you, for as long as this command runs. Its link holds a secret, so share it with nobody. On a login \
node, forward the port: ssh -tL 7480:127.0.0.1:7480 LOGIN berth ui --port 7480

Examples:
  berth ui
  berth ui --port 7480 --no-open";

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct UiArgs {
    /// The port on 127.0.0.1 [default: a free one]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
    /// Only print the link, and start no browser
    #[arg(long)]
    no_open: bool,
}

pub async fn ui(global: &GlobalFlags, args: UiArgs) -> Result<ExitCode> {
    let session = Arc::new(Session::open(global)?);
    // A cluster that cannot be reached, or that refuses this user, is better explained here than on an empty page.
    actions::status(&session.client).await?;
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, args.port));
    let listener = TcpListener::bind(address).await.context(format_args!("cannot listen on {address}"))?;
    let secret = Secret::generate();
    let link = Link(secret.link(listener.local_addr().context("cannot find the port")?));
    let interrupts = Interrupts::catch()?;
    output::print(global, &link)?;
    let has_desktop = ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| std::env::var_os(name).is_some());
    let opened = (has_desktop && !args.no_open).then(|| link.open());
    let _redirect_file = opened.and_then(|opened| opened.inspect_err(|failure| terminal::warn(&failure.message)).ok());
    tokio::select! {
        served = axum::serve(listener, router(session, secret)) => served.context("cannot serve the page")?,
        () = interrupts.first() => {}
    }
    Ok(ExitCode::SUCCESS)
}

fn router(session: Arc<Session>, secret: Secret) -> Router {
    Router::new()
        .route("/api/feed", get(feed::follow))
        .route("/api/history", post(feed::history))
        .route("/api/why", post(actions::why))
        .route("/api/when", post(actions::when))
        .route("/api/alloc", post(actions::alloc))
        .route("/api/cancel", post(actions::cancel))
        .route("/api/extend", post(actions::extend))
        .route_layer(middleware::from_fn_with_state(secret, guard::require_secret))
        .fallback_service(get(assets::serve))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(middleware::from_fn(guard::require_own_origin))
        .with_state(session)
}

struct Link(String);

impl Link {
    /// Opens the page. Any user can read a process's arguments, so the browser is not given the link, but a private
    /// file that redirects to it.
    fn open(&self) -> Result<NamedTempFile> {
        let redirect_file = NamedTempFile::with_suffix("-berth.html").context("cannot open the page")?;
        let html = format!("<!doctype html><meta http-equiv=refresh content=\"0;url={}\"><title>Berth</title>", self.0);
        std::fs::write(&redirect_file, html).context("cannot open the page")?;
        let mut opener = tokio::process::Command::new("xdg-open");
        // Give it its own process group, so that Ctrl-C here does not close the browser.
        opener.arg(redirect_file.path()).stdin(Stdio::null()).stdout(Stdio::null()).process_group(0);
        opener.spawn().context("cannot run xdg-open, so open the link yourself")?;
        Ok(redirect_file)
    }
}

impl Report for Link {
    fn json(&self) -> Value {
        json!({"url": self.0})
    }

    fn text(&self) -> String {
        format!("The page is at {}\nThe link acts as you, until Ctrl-C.\n", self.0)
    }
}
