//! The status of the group, from polling each member.

use std::collections::BTreeMap;

use berth_ledger::Time;
use berth_proto::convert::timestamp;
use berth_proto::v1::member::{self, Trouble};
use berth_proto::v1::{self};
use futures::StreamExt;
use tonic::Response;

use crate::api::service::{RpcResult, Service};

impl Service {
    pub async fn group_status(&self) -> RpcResult<v1::ClusterStatus> {
        let membership = self.controller.membership();
        let answers: BTreeMap<_, _> = self.controller.poll_addresses().collect().await;
        if self.controller.is_removed() {
            return Err(self.controller.no_leader());
        }
        let leader = answers
            .iter()
            .filter_map(|(&id, found)| found.as_ref().filter(|found| found.id == id && found.leading))
            .max_by_key(|identity| identity.term);
        let member = |(&id, node): (&u64, &openraft::BasicNode)| {
            let found = answers.get(&id).and_then(Option::as_ref);
            let identity = found.filter(|found| found.id == id);
            let role = if leader.is_some_and(|leader| leader.id == id) {
                member::Role::Leader
            } else if membership.voter_ids().any(|voter| voter == id) {
                member::Role::Follower
            } else {
                member::Role::Learner
            };
            let trouble = match found {
                Some(own) if own.id == id => own.trouble(),
                _ if self.controller.integrity.reachability.cannot_dial(id) => Trouble::Moved,
                Some(_) => Trouble::Displaced,
                None => Trouble::Unspecified,
            };
            v1::Member {
                id,
                address: node.addr.clone(),
                role: role.into(),
                reachable: identity.is_some(),
                applied: identity.and_then(|identity| identity.applied),
                version: identity.map(|identity| identity.version.clone()).unwrap_or_default(),
                snapshot: identity.and_then(|identity| identity.snapshot),
                purged: identity.and_then(|identity| identity.purged),
                term: identity.map(|identity| identity.term),
                follows_version: identity.and_then(|identity| identity.header).map(|header| header.cluster_version),
                trouble: trouble.into(),
                clock: identity.map(|identity| timestamp(Time::from_millis(identity.utc))),
            }
        };
        let mut members: Vec<_> = membership.nodes().map(member).collect();
        members.sort_by(|one, other| one.address.cmp(&other.address));
        let ledger_time = leader.and_then(|leader| leader.ledger_time).map(Time::from_millis);
        let read = self.controller.read(|committed, _| {
            let header = committed.state.ledger.header();
            Ok((header.epoch, header.clock_offset))
        });
        let (epoch, offset) = read.await?;
        let leader_node = leader.and_then(|leader| membership.get_node(&leader.id));
        Ok(Response::new(v1::ClusterStatus {
            leader: leader_node.map(|node| node.addr.clone()).unwrap_or_default(),
            members,
            cluster_version: self.controller.registry().version(),
            epoch: epoch.0,
            ledger_time: ledger_time.map(timestamp),
            ledger_ahead_ms: ledger_time.map_or(0, |time| time.since(offset.to_utc(time)).millis()),
            time_disputed: leader.is_some_and(|leader| leader.time_disputed),
        }))
    }
}
