//! Members ask each other who they are. The answers carry their clocks, their progress and their troubles.

use std::sync::Arc;
use std::time::Duration;

use berth_proto::v1::member::Trouble;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use openraft::async_runtime::WatchReceiver;
use tokio::time::sleep;

use super::controller::{Controller, blocking};
use crate::clocks;
use crate::raft::IdentifyError;
use crate::raft::integrity::MessageKind;
use crate::schema::peer::Identity;
use crate::storage::RebuildCause;

impl Controller {
    /// What this controller says of itself to the member `asker`, which is 0 for anyone else.
    pub fn identity(&self, asker: u64) -> Identity {
        let stored = self.replica.store.identity();
        let trouble = self.integrity.trouble().or(self.is_undialable().then_some(Trouble::Moved));
        let metrics = self.raft.metrics().borrow_watched().clone();
        let clock = self.leader_clock();
        let own = self.peers.credentials().current();
        Identity {
            id: self.id,
            header: Some(self.integrity.header(asker)),
            trouble: trouble.unwrap_or_default().into(),
            replaces: stored.replaces,
            rebuilt_automatically: stored.rebuilt == Some(RebuildCause::Automatic),
            authorities_digest: own.bundle.digest().to_owned(),
            issuer: own.issuer.clone().unwrap_or_default(),
            certificate_name: own.leaf.holder.name.clone(),
            enrolled: own.leaf.enrolled.millis(),
            initialised: metrics.last_log_index.is_some() || metrics.last_applied.is_some() || metrics.current_term > 0,
            leading: clock.is_some() && self.leads_a_majority(),
            applied: metrics.last_applied.map(|id| id.index),
            snapshot: metrics.snapshot.map(|id| id.index),
            purged: metrics.purged.map(|id| id.index),
            term: metrics.current_term,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            utc: clocks::utc().millis(),
            clock_count: self.clocks.count(clock),
            clock_synchronised: clocks::is_synchronised(),
            ledger_time: clock.map(|clock| clock.now.millis()),
            members: self.membership().nodes().map(|(&id, _)| id).collect(),
            time_disputed: clock.is_some_and(|clock| clock.disputed),
        }
    }

    /// Asks who is at an address. `expected` is the member that should be there, or 0.
    pub async fn identify(&self, expected: u64, address: &str) -> Result<Identity, IdentifyError> {
        let identity = self.peers.identify(address, self.integrity.header(expected)).await?;
        // The answer is returned even if its sender's Raft messages would be refused.
        let _ = self.integrity.accept(&identity.header.unwrap_or_default(), MessageKind::Answer);
        Ok(identity)
    }

    /// Asks every member who it is. Each answer comes as it arrives; `None` is no answer, or one under another id.
    pub fn poll_members(&self) -> impl futures::Stream<Item = (u64, Option<Identity>)> + Unpin + use<'_> {
        self.poll_addresses().map(|(member, found)| (member, found.filter(|found| found.id == member)))
    }

    /// Asks whoever answers at each member's address.
    pub fn poll_addresses(&self) -> impl futures::Stream<Item = (u64, Option<Identity>)> + Unpin + use<'_> {
        let ask = async |member, listed: String| {
            let address = self.peers.locate(member, &listed);
            let identity = match member == self.id {
                true => Some(self.identity(0)),
                false => self.identify(member, &address).await.ok(),
            };
            if let Some(identity) = identity.as_ref().filter(|found| found.id == member) {
                self.clocks.record(identity);
                if identity.leading {
                    self.set_removed(!identity.members.contains(&self.id));
                }
            } else {
                self.peers.forget_redirect(member, &address);
            }
            (member, identity)
        };
        self.membership()
            .nodes()
            .map(move |(&member, node)| ask(member, node.addr.clone()))
            .collect::<FuturesUnordered<_>>()
    }

    /// Keeps the peers' clock readings fresh, and the connections that an election will need open.
    pub async fn keep_polling_members(self: Arc<Self>) {
        loop {
            let unanswered =
                self.poll_members().filter_map(async |(member, answer)| answer.is_none().then_some(member));
            self.integrity.reachability.note_poll(unanswered.collect().await);
            self.peers.forget_finished_redirects(&self.membership());
            let integrity = self.integrity.clone();
            // A store that cannot be written stops Raft, which says why.
            let _ = blocking(move || integrity.save_peer_marks()).await;
            sleep(Duration::from_secs(1)).await;
        }
    }
}
