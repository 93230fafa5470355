//! Users' commands wait in a line for each user, and the line that has been given the least work goes next.
//!
//! A user with a thousand slow commands thus delays another's by one of them at most. This is start-time fair queuing.

use std::collections::{BTreeMap, HashMap, VecDeque};

use berth_ledger::UserName;
use berth_ledger::work::Meter;

/// `None` stands for the commands that the controller gives for itself.
type User = Option<UserName>;

pub(super) struct UserLines<C> {
    /// No line is empty.
    lines: HashMap<User, VecDeque<C>>,
    /// Each line, by the work that it has been given, and then by how long it has waited.
    order: BTreeMap<(u64, u64), User>,
    /// What the line that was served last had been given. A new line starts from there, so idling earns no credit.
    level: u64,
    tickets: u64,
}

impl<C> Default for UserLines<C> {
    fn default() -> Self {
        Self { lines: HashMap::new(), order: BTreeMap::new(), level: 0, tickets: 0 }
    }
}

impl<C> UserLines<C> {
    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    pub fn push(&mut self, user: User, command: C) {
        match self.lines.get_mut(&user) {
            Some(line) => line.push_back(command),
            None => {
                self.lines.insert(user.clone(), VecDeque::from([command]));
                self.wait_at(self.level, user);
            }
        }
    }

    /// Runs the next command, and charges its line for the work. If `run` returns what is left of the command, that
    /// goes to the back of the line. False if no command waits.
    pub fn serve_next(&mut self, run: impl FnOnce(C) -> Option<C>) -> bool {
        let Some(((level, _), user)) = self.order.pop_first() else { return false };
        self.level = level;
        let line = self.lines.get_mut(&user).expect("only lines are in the order");
        let meter = Meter::start();
        let rest = line.pop_front().and_then(run);
        line.extend(rest);
        if line.is_empty() {
            self.lines.remove(&user);
        } else {
            self.wait_at(level + meter.spent(), user);
        }
        true
    }

    fn wait_at(&mut self, level: u64, user: User) {
        self.tickets += 1;
        self.order.insert((level, self.tickets), user);
    }
}

#[cfg(test)]
mod tests {
    use berth_ledger::work::{Work, count};

    use super::*;

    /// Each command is its user's initial and its cost.
    fn push(lines: &mut UserLines<(char, usize)>, user: char, cost: usize, times: usize) {
        (0..times).for_each(|_| lines.push(Some(user.to_string().parse().unwrap()), (user, cost)));
    }

    fn serve(lines: &mut UserLines<(char, usize)>, times: usize) -> String {
        let mut served = String::new();
        for _ in 0..times {
            lines.serve_next(|(user, cost)| {
                count(Work::Change, cost);
                served.push(user);
                None
            });
        }
        served
    }

    #[test]
    fn a_thousand_slow_commands_do_not_queue_ahead_of_another_users_one() {
        let mut lines = UserLines::default();
        push(&mut lines, 'a', 100, 1000);
        assert_eq!(serve(&mut lines, 3), "aaa");
        push(&mut lines, 'b', 1, 1);
        assert_eq!(serve(&mut lines, 3), "baa");
    }

    #[test]
    fn users_get_equal_work_and_not_equal_numbers_of_commands() {
        let mut lines = UserLines::default();
        push(&mut lines, 'a', 3, 3);
        push(&mut lines, 'b', 1, 7);
        assert_eq!(serve(&mut lines, 11), "abbbabbbab");
        assert!(lines.is_empty());
    }
}
