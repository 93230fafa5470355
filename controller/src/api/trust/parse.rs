//! Checks the roles and names that callers give.

use berth_client::{Identity, Role, trust};
use berth_proto::convert::InvalidMessage;

pub(super) fn parse_role(text: &str) -> Result<Role, InvalidMessage> {
    match text.parse() {
        Ok(Role::Job) => {
            Err(InvalidMessage::field("role", "a job's certificate comes from its agent, and ends with it"))
        }
        parsed => parsed.map_err(|cause| InvalidMessage::field("role", cause)),
    }
}

pub(super) fn parse_identity(role: Role, name: &str) -> Result<Identity, InvalidMessage> {
    trust::check_name(role, name).map_err(|cause| InvalidMessage::field("name", cause))?;
    Ok(Identity { role, name: name.to_owned() })
}
