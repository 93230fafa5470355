//! Retries a call at one controller after another, through elections and past dead controllers.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use berth_proto::refusal::Reason;
use tokio::time::{Instant, sleep, timeout_at};
use tonic::transport::Channel;
use tonic::{Code, Response, Status};

use crate::call_error::{CallError, describe_status, is_transient};
use crate::certificates::now;
use crate::client::Client;
use crate::controllers::KnownControllers;

/// How long the first try waits before another controller is asked. It doubles after each timeout, so that slow calls
/// can finish.
const FIRST_TRY_TIMEOUT: Duration = Duration::from_secs(2);
const PAUSE_BETWEEN_ROUNDS: Duration = Duration::from_millis(25);

impl Client {
    /// Asks the controllers in turn, until one answers or refuses for good, or the client's timeout has passed.
    pub(crate) async fn call_any_controller<T, F>(&self, call: impl Fn(Channel) -> F) -> Result<Response<T>, CallError>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let deadline = Instant::now() + self.timeout;
        let KnownControllers { connections, members } = self.controllers.known();
        let (count, given_count) = (connections.len(), self.controllers.given);
        let first = self.controllers.current.load(Ordering::Relaxed);
        let mut timeouts = vec![FIRST_TRY_TIMEOUT; count];
        let mut failures = vec![None; count];
        while Instant::now() < deadline {
            let mut given_one_is_member = false;
            for position in (first..first + count).map(|turn| turn % count) {
                // Other members are tried only if no given controller is still a member. Someone who names one member,
                // perhaps to read its stale copy, must not be answered by another.
                if position >= given_count && given_one_is_member {
                    continue;
                }
                let credentials_used = self.credentials.current();
                let address = &connections[position].address;
                let channel = connections[position].channel(&self.credentials);
                match timeout_at(deadline.min(Instant::now() + timeouts[position]), call(channel)).await {
                    Ok(Ok(response)) => {
                        self.controllers.current.store(position, Ordering::Relaxed);
                        self.controllers.update_members(response.metadata(), address);
                        return Ok(response);
                    }
                    // The credentials were replaced during the call, so try again with the new ones.
                    Ok(Err(status))
                        if status.code() == Code::Unauthenticated
                            && !Arc::ptr_eq(&credentials_used, &self.credentials.current()) => {}
                    // This refusal is not final, because an earlier try may still take effect.
                    Ok(Err(status)) if Reason::OverLimit.matches(&status) && failures.iter().any(Option::is_some) => {
                        failures[position] = Some(format!("{address}: {}", describe_status(&status)));
                    }
                    Ok(Err(status)) if !is_transient(&status) => return Err(CallError::Refused(status)),
                    Ok(Err(status)) => {
                        let is_in_a_group = status.source().is_none() && !Reason::NotInitialised.matches(&status);
                        given_one_is_member |= position < given_count && is_in_a_group && members.contains(address);
                        failures[position] = Some(format!("{address}: {}", describe_status(&status)));
                    }
                    Err(_) => {
                        timeouts[position] *= 2;
                        failures[position].get_or_insert_with(|| format!("{address}: no reply"));
                    }
                }
            }
            // The certificate may have expired, or its CA may have been retired, while this process slept.
            if self.may_renew() && timeout_at(deadline, self.credentials.reload()).await.is_ok_and(|it| it.is_ok()) {
                self.check_unexpired()?;
            }
            sleep(PAUSE_BETWEEN_ROUNDS).await;
        }
        Err(CallError::Unanswered(failures.into_iter().flatten().collect()))
    }

    /// TLS reports an expired certificate only by an alert, which would look like an outage.
    fn check_unexpired(&self) -> Result<(), CallError> {
        let (leaf, now) = (&self.credentials.current().leaf, now());
        if leaf.expires >= now {
            return Ok(());
        }
        Err(CallError::Refused(Reason::BadCertificate.status(format!(
            "the certificate of {} expired at {}, and this clock reads {now}; an operator makes another with `berth token`",
            leaf.holder, leaf.expires
        ))))
    }
}
