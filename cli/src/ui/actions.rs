//! The page's API calls. Each answers with the same JSON as the command of the same name.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use berth_cli_common::call;
use berth_cli_common::connection::session::Session;
use berth_cli_common::failure::{Context, Failure, FailureKind, Result};
use berth_cli_common::submit::request;
use berth_cli_common::text::or_empty;
use berth_client::{CallError, Client};
use berth_formats::options::{JobFlags, ResolvedJob};
use berth_formats::time::parse_time;
use berth_ledger::{AllocationId, DependencyTarget};
use berth_proto::{convert, v1};
use clap::Parser;
use jiff::ZonedDateTime;
use serde::Deserialize;
use serde_json::Value;

use crate::commands::jobs::why;
use crate::output::Report;
use crate::output::allocation::Forecast;

pub type Shared = State<Arc<Session>>;
pub type Answer = Result<Json<Value>, HttpError>;

/// A failure, sent with the HTTP status that fits its kind.
pub struct HttpError(Failure);

impl From<Failure> for HttpError {
    fn from(failure: Failure) -> Self {
        Self(failure)
    }
}

impl From<CallError> for HttpError {
    fn from(error: CallError) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        let status = match self.0.kind {
            FailureKind::Usage => StatusCode::BAD_REQUEST,
            FailureKind::Unknown => StatusCode::GATEWAY_TIMEOUT,
            _ => StatusCode::CONFLICT,
        };
        (status, self.0.message).into_response()
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Why {
    id: u64,
}

/// The flags of `berth alloc`, so that the page can show the command that does the same.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct When {
    flags: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Alloc {
    key: String,
    flags: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cancel {
    key: String,
    id: u64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Extend {
    key: String,
    id: u64,
    until: String,
}

fn resolve(flags: &[String]) -> Result<ResolvedJob> {
    #[derive(Parser)]
    #[command(no_binary_name = true, disable_help_flag = true)]
    struct Line {
        #[command(flatten)]
        flags: JobFlags,
    }
    let first_line = |error: clap::Error| Failure::usage(error.to_string().lines().next().unwrap_or_default());
    request::resolve(&Line::try_parse_from(flags).map_err(first_line)?.flags, &ZonedDateTime::now())
}

pub fn parse_timestamp(field: &str, text: &str) -> Result<convert::Timestamp> {
    parse_time(text, &ZonedDateTime::now()).map(convert::timestamp).malformed(field)
}

pub async fn status(client: &Client) -> Result<v1::ClusterStatus, CallError> {
    call!(client.cluster.status(v1::StatusRequest::default()))
}

pub async fn why(State(session): Shared, Json(Why { id }): Json<Why>) -> Answer {
    Ok(Json(why::explain(&session.client, DependencyTarget { id: AllocationId(id), index: None }).await?.json()))
}

pub async fn when(State(session): Shared, Json(When { flags }): Json<When>) -> Answer {
    let client = &session.client;
    let request = Some((&resolve(&flags)?.spec).into());
    Ok(Json(Forecast(call!(client.allocations.plan(v1::PlanRequest { request, reservation: true }))?).json()))
}

pub async fn alloc(State(session): Shared, Json(Alloc { key, flags }): Json<Alloc>) -> Answer {
    let client = &session.client;
    let job = resolve(&flags)?;
    let name = or_empty(job.name);
    let request = Some((&job.spec).into());
    Ok(Json(call!(client.allocations.create(v1::CreateRequest { key, name, request, ..Default::default() }))?.json()))
}

pub async fn cancel(State(session): Shared, Json(Cancel { key, id }): Json<Cancel>) -> Answer {
    let client = &session.client;
    Ok(Json(call!(client.allocations.cancel(v1::CancelRequest { key, id, ..Default::default() }))?.json()))
}

pub async fn extend(State(session): Shared, Json(Extend { key, id, until }): Json<Extend>) -> Answer {
    let until = Some(parse_timestamp("until", &until)?);
    let client = &session.client;
    Ok(Json(call!(client.allocations.extend(v1::ExtendRequest { key, id, until, by: None }))?.json()))
}
