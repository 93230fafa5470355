//! Protobuf messages on a local socket, each preceded by its length. A step's input and a log reader's answers travel
//! this way.

use std::io;

use tokio::io::AsyncReadExt;

const MAX_MESSAGE_BYTES: usize = 1 << 20;

pub fn encode(message: &impl prost::Message) -> Vec<u8> {
    [&(message.encoded_len() as u32).to_le_bytes(), &message.encode_to_vec()[..]].concat()
}

pub async fn read<M: prost::Message + Default>(from: &mut (impl AsyncReadExt + Unpin)) -> io::Result<M> {
    let length = from.read_u32_le().await? as usize;
    if length > MAX_MESSAGE_BYTES {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut bytes = vec![0; length];
    from.read_exact(&mut bytes).await?;
    Ok(M::decode(bytes.as_slice())?)
}

/// Removes the first message from `buffer`. `None` if not all of it has arrived.
pub fn take_first<M: prost::Message + Default>(buffer: &mut Vec<u8>) -> io::Result<Option<M>> {
    let Some((header, rest)) = buffer.split_first_chunk() else { return Ok(None) };
    let Some(body) = rest.get(..u32::from_le_bytes(*header) as usize) else { return Ok(None) };
    let message = M::decode(body)?;
    buffer.drain(..header.len() + body.len());
    Ok(Some(message))
}
