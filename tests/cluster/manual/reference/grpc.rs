//! `docs/reference/grpc.md`, from the compiled `.proto` files and their comments.

use prost::Message;
use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{
    DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorProto, FileDescriptorSet,
    ServiceDescriptorProto,
};

use super::table::{prose, table};
use crate::manual::Page;

const PACKAGE: &str = "berth.v1";

// A comment is found by a path of field numbers of `descriptor.proto`, each followed by an index.
const FILE_MESSAGES: i32 = 4;
const FILE_ENUMS: i32 = 5;
const FILE_SERVICES: i32 = 6;
const MESSAGE_NESTED_MESSAGES: i32 = 3;
const MESSAGE_NESTED_ENUMS: i32 = 4;
const MESSAGE_ONEOFS: i32 = 8;
/// The methods of a service, the fields of a message, or the values of an enum.
const MEMBERS: i32 = 2;

/// A definition in a `.proto` file.
#[derive(Clone)]
struct Location<'a> {
    file: &'a FileDescriptorProto,
    path: Vec<i32>,
}

impl Location<'_> {
    fn child(&self, list: i32, index: usize) -> Self {
        Self { file: self.file, path: [&self.path[..], &[list, index as i32]].concat() }
    }

    /// The comment above the definition, with its line breaks.
    fn comment(&self) -> String {
        let mut locations = self.file.source_code_info.iter().flat_map(|info| &info.location);
        let comment =
            locations.find(|location| location.path == self.path).map_or("", |found| found.leading_comments());
        prose(&Vec::from_iter(comment.lines().map(str::trim)).join("\n"))
    }

    fn comment_on_one_line(&self) -> String {
        Vec::from_iter(self.comment().split_whitespace()).join(" ")
    }

    fn section(&self, title: &str, table: &str) -> String {
        let parts = [&format!("### {title}"), self.comment().trim(), table.trim()].map(str::to_owned);
        String::from_iter(parts.into_iter().filter(|part| !part.is_empty()).map(|part| part + "\n\n"))
    }
}

/// A link to one of the package's own types, or just the name of another's.
fn type_link(full_name: &str) -> String {
    let name = full_name.trim_start_matches('.');
    match name.strip_prefix(&format!("{PACKAGE}.")) {
        Some(own) => format!("[{own}](#{})", own.replace('.', "").to_lowercase()),
        None => name.to_owned(),
    }
}

fn value_type(field: &FieldDescriptorProto) -> String {
    match field.r#type() {
        Type::Message | Type::Enum => type_link(field.type_name()),
        scalar => scalar.as_str_name().trim_start_matches("TYPE_").to_lowercase(),
    }
}

/// The compiler turns a map into a repeated field of a nested message, whose fields are the key and the value.
fn is_map_entry(message: &DescriptorProto) -> bool {
    message.options.as_ref().is_some_and(|options| options.map_entry())
}

fn field_type(message: &DescriptorProto, field: &FieldDescriptorProto) -> String {
    let is_its_type = |nested: &&DescriptorProto| field.type_name().rsplit('.').next() == Some(nested.name());
    if let Some(entry) = message.nested_type.iter().filter(|nested| is_map_entry(nested)).find(is_its_type) {
        format!("map of {} to {}", value_type(&entry.field[0]), value_type(&entry.field[1]))
    } else if field.label() == Label::Repeated {
        format!("repeated {}", value_type(field))
    } else if field.proto3_optional() {
        format!("optional {}", value_type(field))
    } else {
        value_type(field)
    }
}

fn render_service(service: &ServiceDescriptorProto, location: &Location) -> String {
    let message = |name, streams| format!("{}{}", if streams { "stream of " } else { "" }, type_link(name));
    let rows = service.method.iter().enumerate().map(|(index, method)| {
        [
            format!("`{}`", method.name()),
            message(method.input_type(), method.client_streaming()),
            message(method.output_type(), method.server_streaming()),
            location.child(MEMBERS, index).comment_on_one_line(),
        ]
    });
    let methods = table(["Method", "Takes", "Returns", "Meaning"], rows);
    location.section(&format!("The {} service", service.name()), &methods)
}

fn render_enum(name: &str, values: &EnumDescriptorProto, location: &Location) -> String {
    let rows =
        values.value.iter().enumerate().map(|(index, value)| {
            [format!("`{}`", value.name()), location.child(MEMBERS, index).comment_on_one_line()]
        });
    location.section(name, &table(["Value", "Meaning"], rows))
}

/// A message, followed by the types that are defined inside it.
fn render_message(name: &str, message: &DescriptorProto, location: &Location) -> String {
    let rows = message.field.iter().enumerate().map(|(index, field)| {
        let mut meaning = location.child(MEMBERS, index).comment_on_one_line();
        if let Some(oneof) = field.oneof_index.filter(|_| !field.proto3_optional()).map(|oneof| oneof as usize) {
            let shared = location.child(MESSAGE_ONEOFS, oneof).comment_on_one_line();
            let sentences = format!("One choice of `{}`. {shared} {meaning}", message.oneof_decl[oneof].name());
            meaning = Vec::from_iter(sentences.split_whitespace()).join(" ");
        }
        [format!("`{}`", field.name()), field_type(message, field), meaning]
    });
    let fields =
        if message.field.is_empty() { "It has no fields.".into() } else { table(["Field", "Type", "Meaning"], rows) };
    let mut text = location.section(name, &fields);
    for (index, nested) in message.nested_type.iter().enumerate().filter(|(_, nested)| !is_map_entry(nested)) {
        let location = location.child(MESSAGE_NESTED_MESSAGES, index);
        text += &render_message(&format!("{name}.{}", nested.name()), nested, &location);
    }
    for (index, nested) in message.enum_type.iter().enumerate() {
        text +=
            &render_enum(&format!("{name}.{}", nested.name()), nested, &location.child(MESSAGE_NESTED_ENUMS, index));
    }
    text
}

#[test]
fn the_page_lists_every_method_and_message() {
    let descriptors = FileDescriptorSet::decode(berth_proto::DESCRIPTORS).unwrap();
    let mut files = Vec::from_iter(descriptors.file.iter().filter(|file| file.package() == PACKAGE));
    // What only agents use goes last, since few readers need it.
    files.sort_by_key(|file| (file.name().ends_with("agents.proto"), file.name()));
    let (mut services, mut types) = ("## Services\n\n".to_owned(), String::new());
    for file in files {
        let root = Location { file, path: Vec::new() };
        for (index, service) in file.service.iter().enumerate() {
            services += &render_service(service, &root.child(FILE_SERVICES, index));
        }
        types += &format!("## Types in [`{0}`](../../proto/{0})\n\n", file.name());
        for (index, message) in file.message_type.iter().enumerate() {
            types += &render_message(message.name(), message, &root.child(FILE_MESSAGES, index));
        }
        for (index, values) in file.enum_type.iter().enumerate() {
            types += &render_enum(values.name(), values, &root.child(FILE_ENUMS, index));
        }
    }
    Page::read("docs/reference/grpc.md").assert_generated(&(services + &types));
}
