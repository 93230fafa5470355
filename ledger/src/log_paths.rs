//! Where a batch job's output goes, with Slurm's file name patterns.

use crate::AllocationRecord;

/// Patterns as given, or paths once [expanded](Self::expand). Relative ones start at `directory`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogPaths {
    pub directory: String,
    pub stdout: String,
    /// `None` joins it to `stdout`.
    pub stderr: Option<String>,
    pub append: bool,
}

impl LogPaths {
    pub const DEFAULT_STDOUT: &str = "slurm-%j.out";

    /// Gives absolute paths. `%N` stays as it is until the job has nodes.
    pub fn expand(&self, allocation: &AllocationRecord) -> Self {
        let absolute = |pattern: &String| match expand(pattern, allocation) {
            path if pattern.starts_with('/') => path,
            path => format!("{}/{path}", self.directory.trim_end_matches('/')),
        };
        Self { stdout: absolute(&self.stdout), stderr: self.stderr.as_ref().map(absolute), ..self.clone() }
    }
}

fn expand(pattern: &str, allocation: &AllocationRecord) -> String {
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
        match tail.chars().next().and_then(|letter| field(letter, width, allocation)) {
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

fn field(letter: char, width: usize, allocation: &AllocationRecord) -> Option<String> {
    // What Slurm prints for `%a` outside an array.
    const NO_ARRAY_INDEX: u32 = u32::MAX - 1;
    Some(match letter {
        '%' => "%".to_owned(),
        'j' | 'J' | 'A' => format!("{:0width$}", allocation.id.0),
        'a' => NO_ARRAY_INDEX.to_string(),
        'n' | 't' => format!("{:0width$}", 0),
        's' => "batch".to_owned(),
        'u' => allocation.submission.user.to_string(),
        'x' => allocation.submission.name.to_string(),
        'N' => allocation.placement()?.shares.first()?.node.to_string(),
        _ => return None,
    })
}
