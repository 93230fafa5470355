//! Protobuf messages on a local socket, each after its length.

use std::io;

use tokio::io::AsyncReadExt;

const MAX_MESSAGE_BYTES: usize = 1 << 20;

/// A message on a step's input socket, or from a log reader.
pub fn frame(message: &impl prost::Message) -> Vec<u8> {
    [&(message.encoded_len() as u32).to_le_bytes(), &message.encode_to_vec()[..]].concat()
}

pub async fn read_frame<M: prost::Message + Default>(from: &mut (impl AsyncReadExt + Unpin)) -> io::Result<M> {
    let length = from.read_u32_le().await? as usize;
    if length > MAX_MESSAGE_BYTES {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut bytes = vec![0; length];
    from.read_exact(&mut bytes).await?;
    Ok(M::decode(bytes.as_slice())?)
}
