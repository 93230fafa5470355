//! Estimates the memory that a request will take, before it is decoded. An empty message in a list is two bytes on the
//! wire, and may be hundreds in memory.

use std::collections::BTreeMap;

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use prost::{DecodeError, Message};
use prost_types::{DescriptorProto, FileDescriptorSet};

/// About the most that a message, and a string, take beside their bytes.
const BYTES_PER_MESSAGE: usize = 256;
const BYTES_PER_STRING: usize = 32;
/// prost decodes nothing that is deeper.
const MAX_DEPTH: u32 = 100;

/// Which fields of each call's request hold messages.
pub struct RequestSchemas {
    /// By the full name of a message: the types of its fields, by number.
    fields: BTreeMap<String, BTreeMap<u32, String>>,
    /// By the path of a call.
    requests: BTreeMap<String, String>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct DecodedSize {
    pub bytes: usize,
    /// The messages that are directly inside it.
    pub messages: usize,
}

impl RequestSchemas {
    pub fn new(descriptors: &[u8]) -> Result<Self, DecodeError> {
        let mut schemas = Self { fields: BTreeMap::new(), requests: BTreeMap::new() };
        for file in FileDescriptorSet::decode(descriptors)?.file {
            file.message_type.iter().for_each(|message| schemas.add(&format!(".{}", file.package()), message));
            for service in &file.service {
                for method in &service.method {
                    let path = format!("/{}.{}/{}", file.package(), service.name(), method.name());
                    schemas.requests.insert(path, method.input_type().to_owned());
                }
            }
        }
        Ok(schemas)
    }

    fn add(&mut self, parent: &str, message: &DescriptorProto) {
        let name = format!("{parent}.{}", message.name());
        message.nested_type.iter().for_each(|nested| self.add(&name, nested));
        let typed = message.field.iter().filter(|field| field.type_name.is_some());
        self.fields.insert(name, typed.map(|field| (field.number() as u32, field.type_name().to_owned())).collect());
    }

    /// Of a malformed request, it counts the part before the fault, which is all that a decoder would keep.
    pub fn decoded_size(&self, path: &str, request: &[u8]) -> DecodedSize {
        let mut size = DecodedSize { bytes: request.len(), messages: 0 };
        if let Some(fields) = self.requests.get(path).and_then(|name| self.fields.get(name)) {
            self.measure(fields, request, 0, &mut size);
        }
        size
    }

    /// Returns `None` at a fault.
    fn measure(
        &self,
        fields: &BTreeMap<u32, String>,
        mut bytes: &[u8],
        depth: u32,
        size: &mut DecodedSize,
    ) -> Option<()> {
        while !bytes.is_empty() && depth <= MAX_DEPTH {
            let (number, wire_type) = decode_key(&mut bytes).ok()?;
            if wire_type != WireType::LengthDelimited {
                skip_field(wire_type, number, &mut bytes, DecodeContext::default()).ok()?;
                continue;
            }
            let length = decode_varint(&mut bytes).ok()?;
            let value = bytes.split_off(..usize::try_from(length).ok()?)?;
            match fields.get(&number).and_then(|name| self.fields.get(name)) {
                None => size.bytes += BYTES_PER_STRING,
                Some(inner) => {
                    size.bytes += BYTES_PER_MESSAGE;
                    size.messages += usize::from(depth == 0);
                    self.measure(inner, value, depth + 1, size)?;
                }
            }
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DESCRIPTORS, v1};

    #[test]
    fn each_message_and_string_counts_however_short_it_is() {
        let terms = v1::Terms { dependencies: vec![Default::default(); 10], ..Default::default() };
        let request = Some(v1::Request { terms: Some(terms), ..Default::default() });
        let create = v1::CreateRequest { key: "k".into(), request, ..Default::default() };
        let bytes = v1::BatchCreateRequest { requests: vec![create; 3] }.encode_to_vec();
        let size =
            |bytes| RequestSchemas::new(DESCRIPTORS).unwrap().decoded_size("/berth.v1.Allocations/BatchCreate", bytes);
        let each = 13 * BYTES_PER_MESSAGE + BYTES_PER_STRING;
        assert_eq!(size(&bytes), DecodedSize { bytes: bytes.len() + 3 * each, messages: 3 });
        assert_eq!(size(&bytes[..bytes.len() - 1]).messages, 2);
    }
}
