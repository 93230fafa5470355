//! Decodes a message that is a field of another.

use berth_proto::convert::{InvalidMessage, required};

pub(super) fn nested<M, T: TryFrom<M, Error = InvalidMessage>>(
    field: &str,
    message: Option<M>,
) -> Result<T, InvalidMessage> {
    required(field, message)?.try_into()
}
