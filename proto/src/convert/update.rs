//! Applies the fields that an update sets to the request that it changes.

use std::collections::BTreeSet;

use prost::Message;
use prost::encoding::{DecodeContext, decode_key, skip_field};

use super::InvalidMessage;
use crate::v1;

/// Each field of an encoded message: its number, and its bytes with their key.
fn fields(mut bytes: &[u8]) -> impl Iterator<Item = (u32, &[u8])> {
    std::iter::from_fn(move || {
        let start = bytes;
        let (number, wire_type) = decode_key(&mut bytes).ok()?;
        skip_field(wire_type, number, &mut bytes, DecodeContext::default()).ok()?;
        Some((number, &start[..start.len() - bytes.len()]))
    })
}

/// `old` with the fields that `patch` sets. Unlike protobuf's own merge, it replaces lists and inner messages whole.
fn overlay<M: Message + Default>(old: Option<M>, patch: Option<M>) -> M {
    let (old, patch) = (old.unwrap_or_default().encode_to_vec(), patch.unwrap_or_default().encode_to_vec());
    let replaced: BTreeSet<u32> = fields(&patch).map(|(number, _)| number).collect();
    let mut merged = Vec::new();
    for (_, bytes) in fields(&old).filter(|(number, _)| !replaced.contains(number)) {
        merged.extend_from_slice(bytes);
    }
    merged.extend_from_slice(&patch);
    M::decode(&*merged).expect("it is made of whole fields of this message")
}

impl v1::UpdateRequest {
    /// The request `old` with this update's changes.
    pub fn applied_to(&self, old: v1::Request) -> Result<v1::Request, InvalidMessage> {
        let patch = self.changes.clone().unwrap_or_default();
        // A false `any_dependency` is not encoded, so the overlay cannot clear it. New dependencies bring their own.
        let new_any_dependency =
            patch.terms.as_ref().filter(|terms| !terms.dependencies.is_empty()).map(|terms| terms.any_dependency);
        let mut terms = overlay(old.terms, patch.terms);
        terms.any_dependency = new_any_dependency.unwrap_or(terms.any_dependency);
        for field in &self.clear {
            match field.as_str() {
                "nice" => terms.nice = 0,
                "comment" => terms.comment.clear(),
                "shared_with" => terms.shared_with.clear(),
                "requeue" => terms.requeue = false,
                "dependencies" => (terms.dependencies, terms.any_dependency) = Default::default(),
                _ => {
                    return Err(InvalidMessage::field(
                        "clear",
                        format_args!("{field:?} is not a term that can be cleared"),
                    ));
                }
            }
        }
        match (self.throttle, &mut terms.array) {
            (Some(max), Some(array)) => array.throttle = Some(max).filter(|&max| max > 0),
            (Some(_), None) => return Err(InvalidMessage::field("throttle", "only an array has one")),
            (None, _) => {}
        }
        Ok(v1::Request {
            resources: Some(overlay(old.resources, patch.resources)),
            limit: patch.limit.or(old.limit),
            start: patch.start.or(old.start),
            terms: Some(terms),
        })
    }
}
