//! Matches `scontrol`'s keywords.

/// Slurm takes any letter case, and the start of a word.
pub fn keyword(word: &str, known: &[&'static str]) -> Option<&'static str> {
    let word = word.to_ascii_lowercase();
    known.iter().copied().find(|known| word.len() > 1 && known.starts_with(&word))
}
