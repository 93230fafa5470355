//! Picks from a tree what a request's branches ask for. It works from the leaves upward, takes the best candidates for
//! each count, and never backtracks.

use std::collections::{BTreeMap, VecDeque};

use berth_ledger::work::{self, Work};
use berth_ledger::{Branch, UseMode, memory_mib};

use super::match_policy::Ranking;
use super::tree::{Tree, VertexRole};
use crate::placement::match_error::{MatchError, Shortfall};

/// Bounds the time and memory of one match. A million cores in slots of one need two million.
const MAX_CANDIDATES: u64 = 4_000_000;
/// On a smaller tree, a match may make this many candidates, and a few more for each vertex.
const BASE_CANDIDATES: u64 = 500_000;
const CANDIDATES_PER_VERTEX: u64 = 4;
/// Passing this many vertices or branches takes about as long as making a candidate.
const STEPS_PER_CANDIDATE: u64 = 8;

/// One instance of a branch, with what its own branches found inside it.
#[derive(Clone)]
pub(super) struct BranchMatch<'a> {
    pub branch: &'a Branch,
    pub use_mode: UseMode,
    /// For a slot, the vertex whose children it is made of.
    pub vertex: usize,
    /// In the branch's units.
    pub amount: u64,
    pub score: i128,
    pub inside: Vec<Self>,
}

/// What a request has picked so far of one vertex, so that its other branches take something else.
#[derive(Clone, Copy, Default)]
struct Mark {
    picks: i64,
    exclusive_picks: i64,
    picks_below: i64,
    /// In the vertex's units.
    drawn: i128,
}

/// What is being looked for below one vertex.
#[derive(Clone, Copy)]
struct BranchQuery<'a> {
    branch: &'a Branch,
    use_mode: UseMode,
    /// A request may leave out the levels above the first type that it names, but none below that.
    skips_levels: bool,
    /// The largest count that the branch can use.
    most: u64,
    /// Among how many slots a vertex's children are divided. It matters where a slot's counts are ranges.
    sharing: u64,
}

/// The places that had too little of one branch.
#[derive(Default)]
struct ShortPlaces {
    count: u64,
    max_found: u64,
}

pub(super) struct Matcher<'a, 't> {
    tree: &'t Tree<'t>,
    ranking: Ranking,
    marks: Vec<Mark>,
    steps_left: u64,
    /// By the type asked for, its least count, and the type that was to contain it.
    shortfalls: BTreeMap<(&'a str, u64, &'t str), ShortPlaces>,
}

impl<'a, 't> Matcher<'a, 't> {
    pub fn new(tree: &'t Tree<'t>, ranking: Ranking) -> Self {
        let marks = vec![Mark::default(); tree.vertices.len()];
        Self {
            tree,
            ranking,
            marks,
            steps_left: max_candidates(tree) * STEPS_PER_CANDIDATE,
            shortfalls: BTreeMap::new(),
        }
    }

    pub fn satisfy_all(&mut self, branches: &'a [Branch]) -> Option<Vec<BranchMatch<'a>>> {
        let before = self.steps_left;
        let found = self.satisfy(Tree::TOP, branches, UseMode::PassThrough);
        work::count(Work::Hold, ((before - self.steps_left) / 4) as usize);
        found
    }

    /// False if the match has no steps left.
    fn spend(&mut self, steps: u64) -> bool {
        self.steps_left = self.steps_left.saturating_sub(steps);
        self.steps_left > 0
    }

    /// Matches all of `branches` below the vertex at `at`. It leaves the marks as it found them.
    fn satisfy(&mut self, at: usize, branches: &'a [Branch], above: UseMode) -> Option<Vec<BranchMatch<'a>>> {
        if let [branch] = branches {
            return self.best(at, branch, above);
        }
        self.spend(branches.len() as u64);
        // A range takes all that it can, so it comes after the exact counts.
        let (exact, ranges): (Vec<_>, Vec<_>) = branches.iter().partition(|branch| is_exact(branch));
        let mut all = Vec::new();
        let is_complete = exact.into_iter().chain(ranges).all(|branch| {
            let Some(found) = self.best(at, branch, above) else { return false };
            self.mark(&found, 1);
            all.extend(found);
            true
        });
        self.mark(&all, -1);
        is_complete.then_some(all)
    }

    /// Takes the largest count that fits, from the best candidates. The last of them is split if it is a pool.
    fn best(&mut self, at: usize, branch: &'a Branch, above: UseMode) -> Option<Vec<BranchMatch<'a>>> {
        let (least, skips_levels) = (branch.count.min_value(), at == Tree::TOP);
        let sharing = if skips_levels && !branch.with.iter().all(is_exact) { 1 } else { least };
        let mut branch_query = BranchQuery {
            branch,
            use_mode: branch.use_mode(above),
            skips_levels,
            most: branch.count.max_value(),
            sharing,
        };
        let mut candidates = self.candidates(at, branch_query);
        // Slots with ranges inside may have grown too large to be enough in number. Sharing among more shrinks them.
        while branch.is_slot() && total(&candidates) < least && branch_query.sharing < least {
            branch_query.sharing = branch_query.sharing.saturating_mul(2).min(least);
            candidates = self.candidates(at, branch_query);
        }
        let Some(mut missing) = branch.count.largest_within(total(&candidates)) else {
            self.note_shortfall(at, branch, total(&candidates));
            return None;
        };
        self.ranking.sort(&mut candidates, |found| found.score);
        candidates.retain_mut(|found| {
            found.amount = found.amount.min(missing);
            missing -= found.amount;
            found.amount > 0
        });
        Some(candidates)
    }

    /// The instances of a branch below the vertex at `at`, in the order of the walk.
    fn candidates(&mut self, at: usize, branch_query: BranchQuery<'a>) -> Vec<BranchMatch<'a>> {
        let (tree, branch) = (self.tree, branch_query.branch);
        let mut found = if branch.is_slot() { self.slots_at(at, branch_query) } else { Vec::new() };
        let mut amount = total(&found);
        for &child in &tree.vertices[at].children {
            let (vertex, before) = (&tree.vertices[child], found.len());
            if self.ranking.stops_early() && amount >= branch_query.most || !self.spend(1) {
                break;
            }
            if vertex.free == 0 || self.marks[child].exclusive_picks > 0 {
                continue;
            }
            let may_look_inside = branch_query.skips_levels && !vertex.children.is_empty();
            if vertex.kind == branch.kind.as_str() {
                found.extend(self.instance(child, branch_query));
            } else if may_look_inside && !has_member(branch, vertex.kind) {
                found.extend(self.candidates(child, branch_query));
            }
            amount = amount.saturating_add(total(&found[before..]));
        }
        found
    }

    /// Matches a branch to one vertex of its type, and its inner branches to what is below that vertex.
    fn instance(&mut self, vertex: usize, branch_query: BranchQuery<'a>) -> Option<BranchMatch<'a>> {
        let BranchQuery { branch, use_mode, .. } = branch_query;
        self.spend(STEPS_PER_CANDIDATE).then_some(())?;
        let score = self.ranking.score(self.tree, vertex);
        let mut found = BranchMatch { branch, use_mode, vertex, amount: 0, score, inside: Vec::new() };
        found.amount = self.spare(&found);
        if found.amount == 0 {
            return None;
        }
        found.inside = self.satisfy(vertex, &branch.with, use_mode)?;
        Some(found)
    }

    /// Makes slots from the children of the vertex at `at`. Each member's candidates are cut into bundles that reach
    /// its count. The first slot gets each member's first bundle, the second slot the second, and so on.
    fn slots_at(&mut self, at: usize, slot_query: BranchQuery<'a>) -> Vec<BranchMatch<'a>> {
        let BranchQuery { branch: slot, use_mode, most, sharing, skips_levels } = slot_query;
        let mut members = Vec::new();
        for branch in &slot.with {
            let sharing_inside = sharing.saturating_mul(branch.count.min_value());
            let branch_query = BranchQuery {
                branch,
                use_mode: branch.use_mode(use_mode),
                skips_levels: false,
                most: u64::MAX,
                sharing: sharing_inside,
            };
            let mut candidates = self.candidates(at, branch_query);
            let (available, least) = (total(&candidates), branch.count.min_value());
            let per_slot = (available / sharing).max(least).min(available);
            let Some(size) = branch.count.largest_within(per_slot) else {
                // A vertex that has none of the slot's members was only passed on the way down, so it is not reported.
                let is_member = |&child: &usize| has_member(slot, self.tree.vertices[child].kind);
                if !skips_levels || self.tree.vertices[at].children.iter().any(is_member) {
                    self.note_shortfall(at, branch, available);
                }
                return Vec::new();
            };
            if self.ranking.spreads() && !slot.with.iter().any(Branch::is_slot) {
                let alike = slot.with.iter().filter(|other| other.kind == branch.kind).count() as u64;
                candidates.truncate(enough_for(&candidates, size, most.saturating_mul(alike)));
            }
            self.ranking.sort(&mut candidates, |found| found.score);
            members.push((size, VecDeque::from(candidates)));
        }
        let mut slots = Vec::new();
        while (slots.len() as u64) < most && self.spend(STEPS_PER_CANDIDATE) {
            let mut inside = Vec::new();
            if !members.iter_mut().all(|(size, candidates)| self.cut(candidates, *size, &mut inside)) {
                self.mark(&inside, -1);
                break;
            }
            let score = inside.iter().map(|member| member.score).sum();
            slots.push(BranchMatch { branch: slot, use_mode, vertex: at, amount: 1, score, inside });
        }
        self.mark(&slots, -1);
        slots
    }

    /// Moves one bundle into `slot`, and marks it. Returns false if the candidates run out first.
    fn cut(&mut self, candidates: &mut VecDeque<BranchMatch<'a>>, size: u64, slot: &mut Vec<BranchMatch<'a>>) -> bool {
        let mut missing = size;
        while missing > 0 {
            let Some(mut found) = candidates.pop_front() else { return false };
            let spare = self.spare(&found);
            found.amount = if self.is_drawn(&found) { spare.min(missing) } else { spare };
            if found.amount < spare {
                candidates.push_front(found.clone());
            }
            if found.amount > 0 {
                missing = missing.saturating_sub(found.amount);
                self.mark(std::slice::from_ref(slot.push_mut(found)), 1);
            }
        }
        true
    }

    /// Whether a part of the vertex can be taken. Any other vertex goes whole.
    fn is_drawn(&self, found: &BranchMatch) -> bool {
        match self.tree.vertices[found.vertex].role {
            VertexRole::Memory => true,
            VertexRole::Pool => found.use_mode != UseMode::Exclusive,
            _ => false,
        }
    }

    /// How much of a candidate the request's other picks leave, in its branch's units.
    fn spare(&self, found: &BranchMatch) -> u64 {
        let (vertex, mark) = (&self.tree.vertices[found.vertex], self.marks[found.vertex]);
        let left = u64::try_from(i128::from(vertex.free) - mark.drawn).unwrap_or(0);
        match found.use_mode {
            _ if found.branch.is_slot() => found.inside.iter().all(|member| self.spare(member) >= member.amount).into(),
            _ if vertex.role == VertexRole::Memory => {
                left * 1024 / memory_mib(1024, &found.branch.unit).unwrap_or(u64::MAX)
            }
            _ if self.is_drawn(found) && mark.exclusive_picks == 0 => left,
            _ if mark.picks > 0 => 0,
            UseMode::Exclusive if !vertex.idle || mark.picks_below > 0 => 0,
            _ => vertex.free,
        }
    }

    /// `sign` is 1 to mark, and -1 to undo that.
    fn mark(&mut self, picks: &[BranchMatch], sign: i64) {
        for found in picks {
            self.mark(&found.inside, sign);
            let only_has_to_exist = found.use_mode == UseMode::PassThrough && found.inside.is_empty();
            if found.branch.is_slot() || only_has_to_exist {
                continue;
            }
            let is_exclusive = found.use_mode == UseMode::Exclusive && !self.is_drawn(found);
            let mark = &mut self.marks[found.vertex];
            mark.picks += sign;
            mark.exclusive_picks += sign * i64::from(is_exclusive);
            mark.drawn += i128::from(sign) * i128::from(found.vertex_amount(self.tree));
            self.tree.above(found.vertex).for_each(|above| self.marks[above].picks_below += sign);
        }
    }

    fn note_shortfall(&mut self, at: usize, branch: &'a Branch, available: u64) {
        // If none was found because something inside it was lacking, that inner shortfall tells the user more.
        if available == 0 && self.shortfalls.keys().any(|&(kind, ..)| contains(branch, kind)) {
            return;
        }
        let key = (branch.kind.as_str(), branch.count.min_value(), self.tree.vertices[at].kind);
        let places = self.shortfalls.entry(key).or_default();
        places.count += 1;
        places.max_found = places.max_found.max(available);
    }

    /// The most of a branch that any place had, among those that had some but too little.
    pub fn most_found(&self, branch: &Branch) -> Option<u64> {
        let asked = (branch.kind.as_str(), branch.count.min_value());
        let shortfalls = self.shortfalls.iter().filter(|&(&(kind, least, _), _)| (kind, least) == asked);
        shortfalls.map(|(_, places)| places.max_found).max().filter(|&max_found| max_found > 0)
    }

    /// Why nothing matched: how many places each count ruled out, and the most that they had.
    pub fn why_not(&self) -> MatchError {
        if self.steps_left == 0 {
            return MatchError::TooManyCandidates { max: max_candidates(self.tree) };
        }
        let shortfalls = self.shortfalls.iter().map(|(&(kind, asked, container), places)| Shortfall {
            container: container.to_owned(),
            containers: places.count,
            kind: kind.to_owned(),
            asked,
            max_found: places.max_found,
        });
        MatchError::TooLittle(shortfalls.collect())
    }
}

impl BranchMatch<'_> {
    /// Its amount in the vertex's own units.
    pub fn vertex_amount(&self, tree: &Tree) -> u64 {
        match tree.vertices[self.vertex].role {
            VertexRole::Memory => memory_mib(self.amount, &self.branch.unit).unwrap_or(0),
            _ => self.amount,
        }
    }
}

fn max_candidates(tree: &Tree) -> u64 {
    MAX_CANDIDATES.min(BASE_CANDIDATES + CANDIDATES_PER_VERTEX * tree.vertices.len() as u64)
}

fn total(candidates: &[BranchMatch]) -> u64 {
    candidates.iter().fold(0, |sum, found| found.amount.saturating_add(sum))
}

fn is_exact(branch: &Branch) -> bool {
    branch.count.is_exact() && branch.with.iter().all(is_exact)
}

fn contains(branch: &Branch, kind: &str) -> bool {
    branch.with.iter().any(|inner| inner.kind.as_str() == kind || contains(inner, kind))
}

fn has_member(slot: &Branch, kind: &str) -> bool {
    slot.is_slot() && slot.with.iter().any(|member| member.kind.as_str() == kind || has_member(member, kind))
}

/// How many of the first candidates make `bundles` bundles of `size`.
fn enough_for(candidates: &[BranchMatch], size: u64, bundles: u64) -> usize {
    let (mut made, mut gathered) = (0, 0u64);
    let last = candidates.iter().position(|found| {
        gathered = gathered.saturating_add(found.amount);
        if gathered >= size {
            (made, gathered) = (made + 1, 0);
        }
        made >= bundles
    });
    last.map_or(candidates.len(), |at| at + 1)
}
