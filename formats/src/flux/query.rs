//! Constraint queries, as in RFC 35: `gpu and not host:n[1-4]`.

use std::iter::Peekable;
use std::vec;

use berth_ledger::Constraint;
use serde_json::{Value, json};

use super::constraint;
use super::error::{FluxError, Result, error_at};
use super::field::Field;

const MAX_BYTES: usize = 64 << 10;

/// Translates a query to the JSON form of RFC 31. `term` translates one term, from its optional operator and its value.
pub fn parse(text: &str, term: &dyn Fn(Option<&str>, &str) -> Value) -> Result<Value> {
    if text.len() > MAX_BYTES {
        return Err(error_at("the query", format_args!("it is longer than {MAX_BYTES} bytes")));
    }
    let mut parser = Parser { tokens: tokenize(text)?.into_iter().peekable(), end: text.chars().count() + 1, term };
    let query = parser.or_expression(1)?;
    parser.tokens.next().map_or(Ok(query), |(column, _)| Err(error_at_column(column, "this ')' closes nothing")))
}

/// The query of `--requires`, in which a bare term lists properties.
pub fn parse_requires(text: &str) -> Result<Constraint> {
    let term = |operator: Option<&str>, value: &str| match operator {
        None | Some("properties") => json!({"properties": Value::from_iter(value.split(','))}),
        Some("host" | "hosts") => json!({"hostlist": [value]}),
        Some("rank") => json!({"ranks": [value]}),
        Some(operator) => json!({operator: [value]}),
    };
    constraint::read(&Field::new("", &parse(text, &term)?))
}

fn error_at_column(column: usize, cause: &str) -> FluxError {
    error_at(format_args!("column {column}"), cause)
}

#[derive(PartialEq)]
enum Token {
    Open,
    Close,
    And,
    Or,
    Not,
    Term { negated: bool, operator: Option<String>, value: String },
}

/// Each token comes with its column.
fn tokenize(text: &str) -> Result<Vec<(usize, Token)>> {
    let (mut tokens, mut rest) = (Vec::new(), (1..).zip(text.chars()).peekable());
    while let Some(&(column, first)) = rest.peek() {
        if !ends_term(first) {
            tokens.push((column, word(column, &mut rest)?));
            continue;
        }
        rest.next();
        if matches!(first, '&' | '|') {
            rest.next_if(|&(_, second)| second == first);
        }
        let marks = [('(', Token::Open), (')', Token::Close), ('&', Token::And), ('|', Token::Or)];
        tokens.extend(marks.into_iter().find(|(mark, _)| *mark == first).map(|(_, token)| (column, token)));
    }
    Ok(tokens)
}

fn ends_term(c: char) -> bool {
    c.is_whitespace() || "()&|".contains(c)
}

fn word(column: usize, rest: &mut Peekable<impl Iterator<Item = (usize, char)>>) -> Result<Token> {
    let negated = rest.next_if(|&(_, c)| c == '-').is_some();
    let (mut operator, mut value, mut quote, mut was_quoted) = (None, String::new(), None, false);
    while let Some((_, c)) = rest.next_if(|&(_, c)| quote.is_some() || !ends_term(c)) {
        match (quote, c) {
            (Some(open), _) if c == open => quote = None,
            (None, '"' | '\'') => (quote, was_quoted) = (Some(c), true),
            (None, ':') if operator.is_none() && !was_quoted => operator = Some(std::mem::take(&mut value)),
            _ => value.push(c),
        }
    }
    let is_bare = !negated && !was_quoted && operator.is_none();
    match value.to_ascii_lowercase().as_str() {
        _ if quote.is_some() => Err(error_at_column(column, "a quote is not closed")),
        _ if operator.as_deref() == Some("") => Err(error_at_column(column, "a ':' needs an operator before it")),
        "" if !was_quoted => Err(error_at_column(column, "a term needs a value; to negate a group, write not (...)")),
        "and" if is_bare => Ok(Token::And),
        "or" if is_bare => Ok(Token::Or),
        "not" if is_bare => Ok(Token::Not),
        _ => Ok(Token::Term { negated, operator, value }),
    }
}

struct Parser<'a> {
    tokens: Peekable<vec::IntoIter<(usize, Token)>>,
    /// The column after the last.
    end: usize,
    term: &'a dyn Fn(Option<&str>, &str) -> Value,
}

impl Parser<'_> {
    fn consume(&mut self, wanted: Token) -> bool {
        self.tokens.next_if(|(_, token)| *token == wanted).is_some()
    }

    fn or_expression(&mut self, depth: usize) -> Result<Value> {
        let mut operands = vec![self.and_expression(depth)?];
        while self.consume(Token::Or) {
            operands.push(self.and_expression(depth)?);
        }
        Ok(joined("or", operands))
    }

    fn and_expression(&mut self, depth: usize) -> Result<Value> {
        let mut operands = vec![self.operand(depth)?];
        while self.tokens.peek().is_some_and(|(_, token)| !matches!(token, Token::Or | Token::Close)) {
            self.consume(Token::And);
            operands.push(self.operand(depth)?);
        }
        Ok(joined("and", operands))
    }

    fn operand(&mut self, depth: usize) -> Result<Value> {
        let (column, token) = self.tokens.next().ok_or_else(|| error_at_column(self.end, "a term is missing"))?;
        match token {
            _ if depth > Constraint::MAX_DEPTH => {
                Err(error_at_column(column, &format!("a query may be nested up to {} deep", Constraint::MAX_DEPTH)))
            }
            Token::Not => Ok(json!({"not": [self.operand(depth + 1)?]})),
            Token::Open => {
                let inside = self.or_expression(depth + 1)?;
                if self.consume(Token::Close) {
                    Ok(inside)
                } else {
                    Err(error_at_column(column, "this '(' is not closed"))
                }
            }
            Token::Term { negated, operator, value } => {
                let term = (self.term)(operator.as_deref(), &value);
                Ok(if negated { json!({"not": [term]}) } else { term })
            }
            Token::Close | Token::And | Token::Or => Err(error_at_column(column, "a term is missing")),
        }
    }
}

fn joined(operator: &str, mut operands: Vec<Value>) -> Value {
    if operands.len() == 1 { operands.remove(0) } else { json!({operator: operands}) }
}
