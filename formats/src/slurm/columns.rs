//! The three ways in which Slurm's commands are told which columns to print.

use crate::text::{number, quoted, split_while};

const MAX_WIDTH: usize = 10_000;
const MAX_COLUMNS: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    #[error("{} has a % with no field's letter after it", quoted(.format))]
    MissingLetter { format: String },
    #[error("{} has no width after its %", quoted(.item))]
    MissingWidth { item: String },
    #[error("the width {} is more than {MAX_WIDTH}", quoted(.digits))]
    TooWide { digits: String },
    #[error("it has more than {MAX_COLUMNS} fields")]
    TooManyColumns,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    /// No width was given.
    Natural,
    Fixed(usize),
    /// `#`: the width of the widest value.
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
    pub fn parse_letters(text: &str) -> Result<Self, FormatError> {
        let (mut format, mut rest) = (Self::default(), text);
        loop {
            let (plain, after) = split_while(rest, |c| c != '%');
            let tail = format.columns.last_mut().map_or(&mut format.prefix, |column| &mut column.suffix);
            tail.push_str(plain);
            let Some(after) = after.strip_prefix('%') else { return format.check_size() };
            if let Some(after) = after.strip_prefix('%') {
                tail.push('%');
                rest = after;
                continue;
            }
            let (align_right, width, after) = split_width(after)?;
            let letter = after.chars().next().filter(char::is_ascii_alphabetic);
            let letter = letter.ok_or_else(|| FormatError::MissingLetter { format: text.to_owned() })?;
            format.columns.push(Column { field: letter.into(), width, align_right, suffix: String::new() });
            rest = &after[1..];
        }
    }

    /// `-O jobid:.18,name`
    pub fn parse_names(text: &str) -> Result<Self, FormatError> {
        Self::parse_items(text, |item| {
            let (field, rest) = item.split_once(':').unwrap_or((item, "20"));
            let (align_right, width, suffix) = split_width(rest)?;
            Ok(Column { field: field.trim().into(), width, align_right, suffix: suffix.into() })
        })
    }

    /// The `-o jobid%18,jobname%-30` of `sacct`, where a column is aligned to the right unless its width is negative.
    pub fn parse_sacct_fields(text: &str) -> Result<Self, FormatError> {
        Self::parse_items(&text.replace(' ', ","), |item| {
            let (field, width) = item.split_once('%').unwrap_or((item, ""));
            let align_right = !width.starts_with('-');
            match split_width(width.strip_prefix('-').unwrap_or(width))? {
                (_, width, "") => Ok(Column { field: field.into(), width, align_right, suffix: " ".into() }),
                _ => Err(FormatError::MissingWidth { item: item.to_owned() }),
            }
        })
    }

    fn parse_items(text: &str, column: impl Fn(&str) -> Result<Column, FormatError>) -> Result<Self, FormatError> {
        let columns = text.split(',').filter(|item| !item.trim().is_empty()).map(column).collect::<Result<_, _>>()?;
        Self { prefix: String::new(), columns }.check_size()
    }

    fn check_size(self) -> Result<Self, FormatError> {
        if self.columns.len() > MAX_COLUMNS { Err(FormatError::TooManyColumns) } else { Ok(self) }
    }
}

/// Reads `[.][WIDTH|#]`, and gives whether to align right, the width, and the rest of the text. Slurm also takes a
/// minus sign there, to no effect.
fn split_width(text: &str) -> Result<(bool, Width, &str), FormatError> {
    let (align_right, text) = match text.strip_prefix('.') {
        Some(rest) => (true, rest),
        None => (false, text.trim_start_matches('-')),
    };
    if let Some(rest) = text.strip_prefix('#') {
        return Ok((align_right, Width::Widest, rest));
    }
    let (digits, rest) = split_while(text, |c| c.is_ascii_digit());
    let width = if digits.is_empty() { Some(0) } else { number(digits) };
    match width {
        Some(0) => Ok((align_right, Width::Natural, rest)),
        Some(width @ ..=MAX_WIDTH) => Ok((align_right, Width::Fixed(width), rest)),
        _ => Err(FormatError::TooWide { digits: digits.to_owned() }),
    }
}
