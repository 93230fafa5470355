//! What users ask besides resources, the changes that they make later, and the policy that they meet.

use std::sync::Arc;

use berth_ledger::{
    Account, AllocationId, Array, Bounds, Caps, Dependency, Entitlement, IndexSet, Kind, Phase, Policy, Sharing, Span,
    Target, Terms, UserRules, Warning,
};

use crate::clients::Op;
use crate::world::World;

/// The first is the operator, whom no cap binds. The others share an account.
pub const USERS: [&str; 3] = ["ada", "bo", "cy"];

impl World {
    pub fn random_policy(&mut self) -> Policy {
        let mut capped = || {
            let caps = Caps { gpus: self.one_in(2).then(|| self.dice.u64(1..=4)), ..Caps::default() };
            Entitlement { shares: self.dice.u32(1..=3), priority: 0, caps }
        };
        let lab =
            Account { users: USERS[1..].iter().map(|user| user.parse().unwrap()).collect(), entitlement: capped() };
        let sharing = Sharing {
            accounts: [("lab".parse().unwrap(), lab)].into(),
            users: [(USERS[1].parse().unwrap(), UserRules { account: None, entitlement: capped() })].into(),
            ..Sharing::default()
        };
        Policy {
            handover: Span::from_secs([6, 12, 30][self.dice.usize(..3)]),
            gpu_share: self.dice.bool(),
            bounds: Bounds { bookings_per_user: [0, 2, 64][self.dice.usize(..3)], ..Bounds::default() },
            half_life: Span::from_secs(60),
            sharing: Arc::new(sharing),
            ..Policy::default()
        }
    }

    pub fn random_terms(&mut self, kind: &Kind, limit: Span) -> Terms {
        let mut terms = Terms::default();
        if !kind.is_job() {
            terms.shared_with = USERS.iter().map(|user| user.parse().unwrap()).collect();
            return terms;
        }
        for _ in 0..self.dice.u8(..3) {
            match self.dice.u8(..12) {
                0 | 1 => {
                    let indices = IndexSet::from_runs([(0, self.dice.u32(1..4))]);
                    terms.array = Some(Array { indices, throttle: self.dice.bool().then(|| self.dice.u32(1..3)) });
                }
                2..5 => terms.dependencies.items.push(self.random_dependency()),
                5..8 => terms.within = self.some_reservation(),
                8 => {
                    let lead = Span::from_secs(self.dice.u64(..4));
                    (terms.preemptible, terms.warning) = (true, Some(Warning { signal: 10, lead, script_only: false }));
                }
                9 => terms.requeue = true,
                10 => terms.hold = true,
                _ => terms.deadline = Some(self.judge.ledger_time() + limit + Span::from_secs(self.dice.u64(..60))),
            }
        }
        terms.least_time = terms.within.map(|_| Span::from_secs(1));
        terms
    }

    fn random_dependency(&mut self) -> Dependency {
        let next = self.judge.ledger().header().next_id.0;
        let target = Target { id: AllocationId(self.dice.u64(next.saturating_sub(5)..next)), index: None };
        match self.dice.u8(..6) {
            0 => Dependency::After(target, Span::ZERO),
            1 => Dependency::AfterOk(target),
            2 => Dependency::AfterNotOk(target),
            3 => Dependency::AfterAny(target),
            4 => Dependency::AfterCorr(target),
            _ => Dependency::Singleton,
        }
    }

    pub fn some_reservation(&mut self) -> Option<AllocationId> {
        let live = self.judge.ledger().allocations_from(AllocationId(0));
        self.dice.choice(Vec::from_iter(live.filter(|live| live.submission.kind == Kind::Reservation).map(|it| it.id)))
    }

    pub fn random_amendment(&mut self) -> Option<Op> {
        let is_waiting = |phase: &Phase| matches!(phase, Phase::Queued | Phase::Booked(_));
        let span = Span::from_millis(self.dice.u64(2000..30_000));
        Some(match self.dice.u8(..4) {
            0 => Op::Hold(self.some_live(is_waiting)?),
            1 => Op::NewLimit(self.some_live(is_waiting)?, span),
            _ => {
                let id = self.some_live(|phase| matches!(phase, Phase::Booked(_) | Phase::Running(_)))?;
                Op::Extend(id, self.judge.ledger().allocation(id)?.visible_window()?.end + span)
            }
        })
    }
}
