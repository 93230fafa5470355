//! Matches `scontrol`'s keywords.

/// Finds the keyword that `word` means. Like Slurm, it accepts any letter case and any prefix of two letters or more.
pub fn keyword(word: &str, known: &[&'static str]) -> Option<&'static str> {
    let word = word.to_ascii_lowercase();
    known.iter().copied().find(|known| word.len() > 1 && known.starts_with(&word))
}
