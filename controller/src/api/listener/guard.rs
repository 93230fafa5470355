//! The checks that every call passes before its body is read, whichever service it is for.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use berth_client::MEMBERS_HEADER;
use berth_client::trust::AUTHORITIES_HEADER;
use berth_proto::decoded_size::RequestSchemas;
use berth_proto::refusal::Reason;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::{HeaderValue, Request, Response};
use tonic::service::Routes;

use super::metering::MeteredCall;
use crate::api::auth::Connection;
use crate::api::auth::caller::ON_BEHALF_OF;
use crate::api::service::{Service, task_failure_status};
use crate::group::Controller;

const JOIN_PATH: &str = "/berth.v1.Trust/Join";
const LOGS_PATH: &str = "/berth.v1.Allocations/Logs";
const STATUS_PATH: &str = "/berth.v1.Cluster/Status";

#[derive(Clone)]
pub struct Guard {
    service: Service,
    routes: Routes,
    client_runtime: Handle,
    /// Paths with one request and one reply. Any other counts as a stream.
    unary: Arc<HashSet<String>>,
    schemas: Arc<RequestSchemas>,
}

impl Guard {
    pub fn new(service: Service, routes: Routes, client_runtime: Handle) -> Result<Self, prost::DecodeError> {
        let methods = berth_proto::methods(berth_proto::DESCRIPTORS)?;
        let unary = Arc::new(methods.into_iter().filter(|(_, streams)| !streams).map(|(path, _)| path).collect());
        let schemas = Arc::new(RequestSchemas::new(berth_proto::DESCRIPTORS)?);
        Ok(Self { service, routes: routes.prepare(), client_runtime, unary, schemas })
    }

    fn authorize(
        &self,
        connection: &Connection,
        path: &str,
        is_stream: bool,
    ) -> Result<Option<Arc<MeteredCall>>, Status> {
        if connection.certificate.as_ref().map_err(Status::clone)?.is_none() && path != JOIN_PATH {
            return Err(Reason::BadCertificate.status("a client certificate is required"));
        }
        let Some(allowance) = &connection.allowance else { return Ok(None) };
        Ok(Some(MeteredCall::new(allowance.clone(), allowance.call_permit(is_stream)?, path != LOGS_PATH)))
    }

    /// The digest of the CAs that this controller trusts, if the cluster can renew certificates.
    fn authorities(&self) -> Option<HeaderValue> {
        let controller = &self.service.controller;
        let signs = controller.replica.registry().borrow().signing.current.is_some();
        signs.then(|| controller.peers.credentials().current().bundle.digest().parse().ok()).flatten()
    }
}

/// The members' addresses, unless this controller's idea of the group may be out of date.
fn members(controller: &Controller) -> Option<HeaderValue> {
    let membership = (*controller.in_touch.borrow() && !controller.is_removed()).then(|| controller.membership())?;
    Vec::from_iter(membership.nodes().map(|(_, node)| node.addr.as_str())).join(",").parse().ok()
}

impl tonic::codegen::Service<Request<Body>> for Guard {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let connection: &Arc<Connection> = request.extensions().get().expect("every call comes by a `WatchedStream`");
        let is_stream = !self.unary.contains(request.uri().path());
        let call = match self.authorize(connection, request.uri().path(), is_stream) {
            Ok(call) => call,
            Err(refusal) => return std::future::ready(Ok(refusal.into_http())).boxed(),
        };
        let is_daemon = connection.is_daemon();
        let on_behalf_of = request.headers().get(ON_BEHALF_OF).filter(|_| is_daemon);
        let on_behalf_of = on_behalf_of.and_then(|who| Some(who.to_str().ok()?.split_once(':')?.1));
        let forwarded_for = on_behalf_of.map(|user| self.service.allowances.of(user));
        let allowance = connection.allowance.clone();
        let tells_members = connection.leaf().is_some() && (!is_daemon || request.uri().path() == STATUS_PATH);
        let request = match &call {
            Some(call) => call.meter_requests(request, self.schemas.clone()),
            None => request,
        };
        let answer = self.routes.call(request);
        if let Some(allowance) = forwarded_for {
            // It is a user's call, though a controller sent it, so it runs on the users' threads. Dropping the set
            // cancels it if the caller leaves.
            let mut task = JoinSet::new();
            task.spawn_on(allowance.as_caller(answer), &self.client_runtime);
            let answer = async move { task.join_next().await.expect("the set has its one task") };
            return answer
                .map(|joined| joined.unwrap_or_else(|cause| Ok(task_failure_status(cause).into_http())))
                .boxed();
        }
        let authorities = if is_daemon { None } else { self.authorities() };
        let controller = tells_members.then(|| self.service.controller.clone());
        let answer = async move {
            let mut response = match allowance {
                Some(allowance) => allowance.as_caller(answer).await?,
                None => answer.await?,
            };
            // The members are read only now, since the call may have changed them.
            if let Some(members) = controller.and_then(|controller| members(&controller)) {
                response.headers_mut().insert(MEMBERS_HEADER, members);
            }
            if let Some(digest) = authorities {
                response.headers_mut().insert(AUTHORITIES_HEADER, digest);
            }
            let Some(call) = call else { return Ok(response) };
            Ok(response.map(|body| call.meter_replies(body, is_stream)))
        };
        answer.boxed()
    }
}
