//! Where a batch job's output goes, with Slurm's file name patterns.

use super::options::ArrayTask;

/// A batch job's output files: patterns as given, or paths once [expanded](Self::expand). Relative ones start at
/// `directory`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogPaths {
    pub directory: String,
    pub stdout: String,
    /// `None` means that standard error goes to the `stdout` file.
    pub stderr: Option<String>,
    pub append: bool,
}

impl LogPaths {
    pub const DEFAULT_STDOUT: &str = "slurm-%j.out";
    pub const DEFAULT_STDOUT_OF_ARRAY: &str = "slurm-%A_%a.out";
}

/// The values that fill in a file name pattern.
#[derive(Clone, Copy, Debug, Default)]
pub struct LogPathContext<'a> {
    pub id: u64,
    pub user: &'a str,
    pub name: &'a str,
    /// `None` for a batch script.
    pub step: Option<u32>,
    pub node: Option<&'a str>,
    /// The node's position among the allocation's nodes.
    pub node_number: u32,
    pub rank: u32,
    pub task: Option<ArrayTask>,
    /// True for an array's own record, which leaves unexpanded the patterns that differ from task to task.
    pub is_whole_array: bool,
}

impl LogPathContext<'_> {
    /// True if the pattern names a file for each task or each node.
    pub fn differs_per_task(pattern: &str) -> bool {
        let path_for = |node, rank| {
            LogPathContext { node: Some(node), node_number: rank, rank, ..LogPathContext::default() }.expand(pattern)
        };
        path_for("a", 0) != path_for("b", 1)
    }

    pub fn expand(&self, pattern: &str) -> String {
        // Slurm's rule: a backslash anywhere turns the patterns off.
        if pattern.contains('\\') {
            return pattern.replace('\\', "");
        }
        let mut path = String::new();
        let mut rest = pattern;
        while let Some((before, after)) = rest.split_once('%') {
            path.push_str(before);
            let (digits, tail) = after.split_at(after.find(|c: char| !c.is_ascii_digit()).unwrap_or(after.len()));
            let width = digits.parse::<usize>().map_or(0, |width| width.min(10));
            match tail.chars().next().and_then(|letter| self.field(letter, width)) {
                Some(value) => {
                    path.push_str(&value);
                    rest = &tail[1..];
                }
                None => {
                    path.push('%');
                    rest = after;
                }
            }
        }
        path + rest
    }

    fn field(&self, letter: char, width: usize) -> Option<String> {
        // What Slurm prints for `%a` outside an array.
        const NO_ARRAY_INDEX: u32 = u32::MAX - 1;
        Some(match (letter, self.step) {
            ('%', _) => "%".to_owned(),
            ('j' | 'J' | 'a', _) if self.is_whole_array => return None,
            ('J', Some(step)) => format!("{:0width$}.{step}", self.id),
            ('j' | 'J', _) => format!("{:0width$}", self.id),
            ('A', _) => format!("{:0width$}", self.task.map_or(self.id, |task| task.array.0)),
            ('a', _) => format!("{:0width$}", self.task.map_or(NO_ARRAY_INDEX, |task| task.index)),
            ('n', _) => format!("{:0width$}", self.node_number),
            ('t', _) => format!("{:0width$}", self.rank),
            ('s', Some(step)) => format!("{step:0width$}"),
            ('s', None) => "batch".to_owned(),
            ('u', _) => self.user.to_owned(),
            ('x', _) => self.name.to_owned(),
            ('N', _) => self.node?.to_owned(),
            _ => return None,
        })
    }
}
