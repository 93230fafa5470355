//! Which agents to move, so that the leader holds no session and the followers hold equal shares.
//!
//! The leader's death then costs no handshake, and a follower's costs as few as it can.

use std::collections::{BTreeMap, BTreeSet};

use berth_ledger::{NodeName, Span, Time};

/// Each move is a TLS handshake and a log entry. No more begin until some of these have arrived.
const MAX_MOVES_UNDER_WAY: usize = 100;
/// An agent that has opened no session by then is not waited for.
const MOVE_TIMEOUT: Span = Span::from_secs(10);
/// An agent may be unable to reach the member that it was sent to. It then stays for this long, and for six times as
/// long after each further failure.
const FIRST_STAY: Span = Span::from_secs(10);
const MAX_STAY: Span = Span::from_secs(3600);
/// A follower keeps this many sessions beyond its share, or a tenth of its share if that is more.
const MIN_SLACK: usize = 16;

/// One stream over which a controller relays its sessions to this leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId {
    /// Higher for each link that this leader accepts.
    pub number: u64,
    pub member: u64,
}

/// The members among which the agents are shared.
pub struct Followers {
    pub leader: u64,
    /// With those that are down. Their shares stay where they are, so that no agent moves twice when they return.
    pub count: usize,
    /// How many more sessions each would take, for those whose links have settled.
    pub room: BTreeMap<u64, usize>,
}

impl Followers {
    /// How often the driver asks for moves.
    pub const REBALANCE_INTERVAL: Span = Span::from_millis(250);
    /// A link has opened all of its sessions by this age, so its count can be trusted, and no move delays a takeover.
    pub const SETTLED_AFTER: Span = Span::from_secs(3);
}

#[derive(Default)]
pub(super) struct Moves {
    /// The member that each agent was sent to, and when.
    under_way: BTreeMap<NodeName, (u64, Time)>,
    /// For agents whose last move failed: when that was, and for how long they stay.
    failed: BTreeMap<NodeName, (Time, Span)>,
}

impl Moves {
    pub fn note_arrival(&mut self, node: &NodeName, member: u64, now: Time) {
        match self.under_way.remove(node) {
            Some((target, _)) if target == member => drop(self.failed.remove(node)),
            Some(_) => self.note_failure(node.clone(), now),
            None => {}
        }
    }

    fn note_failure(&mut self, node: NodeName, now: Time) {
        let longer = |&(_, stay): &(Time, Span)| Span::from_millis(stay.millis() * 6).min(MAX_STAY);
        let stay = self.failed.get(&node).map_or(FIRST_STAY, longer);
        self.failed.insert(node, (now, stay));
    }

    /// Returns each node whose agent is to move now, with the member that it goes to.
    pub fn choose(
        &mut self,
        followers: &Followers,
        held: &BTreeMap<LinkId, BTreeSet<NodeName>>,
        now: Time,
    ) -> Vec<(NodeName, u64)> {
        for (node, _) in Vec::from_iter(self.under_way.extract_if(.., |_, (_, since)| *since + MOVE_TIMEOUT <= now)) {
            self.note_failure(node, now);
        }
        let mut counts = BTreeMap::<u64, usize>::new();
        held.iter().for_each(|(link, nodes)| *counts.entry(link.member).or_default() += nodes.len());
        self.under_way.values().for_each(|(member, _)| *counts.entry(*member).or_default() += 1);
        let count_of = |member: u64| counts.get(&member).copied().unwrap_or(0);
        let share = counts.values().sum::<usize>().div_ceil(followers.count.max(1));

        let places = followers.room.iter().flat_map(|(&member, &room)| {
            let inbound = self.under_way.values().filter(|(target, _)| *target == member).count();
            std::iter::repeat_n(member, share.saturating_sub(count_of(member)).min(room.saturating_sub(inbound)))
        });
        let mut links = Vec::from_iter(held);
        links.sort_by_key(|(link, _)| link.member != followers.leader);
        let is_free = |node: &&NodeName| self.failed.get(*node).is_none_or(|&(since, stay)| since + stay <= now);
        let surplus = links.into_iter().flat_map(|(link, nodes)| {
            let kept = if link.member == followers.leader { 0 } else { share + MIN_SLACK.max(share / 10) };
            nodes.iter().filter(is_free).take(nodes.len().saturating_sub(kept))
        });
        let pairs = places.zip(surplus).map(|(member, node)| (node.clone(), member));
        let moves = Vec::from_iter(pairs.take(MAX_MOVES_UNDER_WAY - self.under_way.len()));
        self.under_way.extend(moves.iter().map(|(node, member)| (node.clone(), (*member, now))));
        moves
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Member 0 leads, and each member has the link of its own number.
    struct Group {
        held: BTreeMap<LinkId, BTreeSet<NodeName>>,
        followers: Followers,
        moves: Moves,
        now: Time,
    }

    fn link(member: u64) -> LinkId {
        LinkId { number: member, member }
    }

    impl Group {
        fn new(held: [usize; 3], room: &[(u64, usize)]) -> Self {
            let nodes =
                |member: u64| (0..held[member as usize]).map(move |n| format!("n{member}-{n}").parse().unwrap());
            let held = (0..3).map(|member| (link(member), nodes(member).collect())).collect();
            let followers = Followers { leader: 0, count: 2, room: room.iter().copied().collect() };
            Self { held, followers, moves: Moves::default(), now: Time::from_millis(0) }
        }

        /// Each agent that is sent to a member turns up where `arrives_at` says. Returns how many moved.
        fn run(&mut self, seconds: u64, arrives_at: fn(u64) -> u64) -> usize {
            let mut moved = 0;
            for _ in 0..seconds * 4 {
                self.now = self.now + Followers::REBALANCE_INTERVAL;
                let moves = self.moves.choose(&self.followers, &self.held, self.now);
                assert!(moves.len() <= MAX_MOVES_UNDER_WAY);
                for (node, member) in moves {
                    self.held.values_mut().for_each(|nodes| _ = nodes.remove(&node));
                    self.moves.note_arrival(&node, arrives_at(member), self.now);
                    self.held.get_mut(&link(arrives_at(member))).unwrap().insert(node);
                    self.followers.room.entry(member).and_modify(|room| *room -= 1);
                    moved += 1;
                }
            }
            moved
        }

        fn counts(&self) -> Vec<usize> {
            self.held.values().map(BTreeSet::len).collect()
        }
    }

    const AMPLE: [(u64, usize); 2] = [(1, 10_000), (2, 10_000)];

    #[test]
    fn the_leaders_agents_move_once_each_to_equal_shares() {
        let mut group = Group::new([1000, 0, 0], &AMPLE);
        assert_eq!((group.run(60, |member| member), group.counts()), (1000, vec![0, 500, 500]));
    }

    #[test]
    fn a_follower_that_has_returned_gets_its_share_back() {
        let mut group = Group::new([0, 1000, 0], &AMPLE);
        assert_eq!((group.run(60, |member| member), group.counts()), (450, vec![0, 550, 450]));
    }

    #[test]
    fn no_follower_is_sent_more_than_its_share_or_its_room() {
        assert_eq!(Group::new([500, 500, 0], &AMPLE[..1]).run(60, |member| member), 0);
        assert_eq!(Group::new([500, 0, 0], &[(1, 7), (2, 0)]).run(60, |member| member), 7);
    }

    #[test]
    fn an_agent_that_can_reach_only_the_leader_is_asked_ever_less_often() {
        let mut group = Group::new([1, 0, 0], &AMPLE);
        assert_eq!([600, 3600, 3600].map(|seconds| group.run(seconds, |_| 0)), [4, 1, 1]);
    }
}
