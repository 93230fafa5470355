//! The three ways in which Slurm's commands are told what to print.

use crate::text::{number, quoted, split_while};

const MAX_WIDTH: usize = 10_000;
const MAX_COLUMNS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    /// None was given.
    Natural,
    Fixed(usize),
    /// `#`: that of the widest value.
    Widest,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    /// A letter, or a name in any letter case.
    pub field: String,
    pub width: Width,
    pub align_right: bool,
    pub suffix: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Format {
    pub prefix: String,
    pub columns: Vec<Column>,
}

impl Format {
    /// `-o "%.18i %j"`
    pub fn parse_letters(text: &str) -> Result<Self, String> {
        let (mut format, mut rest) = (Self::default(), text);
        loop {
            let (plain, after) = split_while(rest, |c| c != '%');
            let tail = format.columns.last_mut().map_or(&mut format.prefix, |column| &mut column.suffix);
            tail.push_str(plain);
            let Some(after) = after.strip_prefix('%') else { return format.bounded() };
            if let Some(after) = after.strip_prefix('%') {
                tail.push('%');
                rest = after;
                continue;
            }
            let (to_right, width, after) = size(after)?;
            let letter = after.chars().next().filter(char::is_ascii_alphabetic);
            let letter = letter.ok_or_else(|| format!("{} has a % with no field's letter after it", quoted(text)))?;
            format.columns.push(Column { field: letter.into(), width, align_right: to_right, suffix: String::new() });
            rest = &after[1..];
        }
    }

    /// `-O jobid:.18,name`
    pub fn parse_names(text: &str) -> Result<Self, String> {
        Self::of_items(text, |item| {
            let (field, rest) = item.split_once(':').unwrap_or((item, "20"));
            let (to_right, width, suffix) = size(rest)?;
            Ok(Column { field: field.trim().into(), width, align_right: to_right, suffix: suffix.into() })
        })
    }

    /// The `-o jobid%18,jobname%-30` of `sacct`, where a width aligns to the right unless it is negative.
    pub fn parse_sacct_fields(text: &str) -> Result<Self, String> {
        Self::of_items(&text.replace(' ', ","), |item| {
            let (field, size_text) = item.split_once('%').unwrap_or((item, ""));
            let digits = size_text.strip_prefix('-');
            match size(digits.unwrap_or(size_text))? {
                (_, width, "") => {
                    Ok(Column { field: field.into(), width, align_right: digits.is_none(), suffix: " ".into() })
                }
                _ => Err(format!("{} has no width after its %", quoted(item))),
            }
        })
    }

    fn of_items(text: &str, column: impl Fn(&str) -> Result<Column, String>) -> Result<Self, String> {
        let columns = text.split(',').filter(|item| !item.trim().is_empty()).map(column).collect::<Result<_, _>>()?;
        Self { prefix: String::new(), columns }.bounded()
    }

    fn bounded(self) -> Result<Self, String> {
        if self.columns.len() > MAX_COLUMNS { Err(format!("it has more than {MAX_COLUMNS} fields")) } else { Ok(self) }
    }
}

/// `[.][WIDTH|#]`, and what follows. Slurm takes a minus sign there too, to no effect.
fn size(text: &str) -> Result<(bool, Width, &str), String> {
    let (to_right, text) = text.strip_prefix('.').map_or((false, text.trim_start_matches('-')), |rest| (true, rest));
    if let Some(rest) = text.strip_prefix('#') {
        return Ok((to_right, Width::Widest, rest));
    }
    let (digits, rest) = split_while(text, |c| c.is_ascii_digit());
    match if digits.is_empty() { Some(0) } else { number(digits) } {
        Some(0) => Ok((to_right, Width::Natural, rest)),
        Some(width @ ..=MAX_WIDTH) => Ok((to_right, Width::Fixed(width), rest)),
        _ => Err(format!("the width {} is more than {MAX_WIDTH}", quoted(digits))),
    }
}
