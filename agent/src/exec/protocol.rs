//! What an agent and a supervisor say over the attempt's two FIFOs, which are the supervisor's stdin and stdout.
//!
//! Neither needs the disk to have room, so a job that has filled it can still be stopped.
//!
//! A supervisor outlives an upgrade of the agent, so the two may be of different releases. These bytes must keep their
//! meaning.

use std::io;
use std::time::Duration;

use berth_proto::v1;
use nix::unistd::{read, write};

use crate::reconciler::Instruction;

/// A letter and a 64-bit number. That is far below `PIPE_BUF`, so each is written whole or not at all.
const INSTRUCTION_BYTES: usize = 9;

/// One byte from the supervisor. It only tells the agent to look at the folder, so nothing is lost if the FIFO is full.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Notification {
    Ending = b'e',
    Output = b'o',
}

impl Notification {
    pub fn send(self) {
        let _ = write(io::stdout(), &[self as u8]);
    }
}

pub fn encode(instruction: Instruction) -> Vec<u8> {
    let (kind, value) = match instruction {
        Instruction::Start(step) => (b's', step.into()),
        Instruction::Stop(step) => (b'k', step.into()),
        Instruction::StopAll => (b'a', 0),
        Instruction::Deadline(deadline) => (b'd', deadline.as_millis() as u64),
        Instruction::Warn(warning) => (b'w', pack_warning(warning)),
        Instruction::Preempted(is_preempted) => (b'g', is_preempted.into()),
    };
    [&[kind][..], &u64::to_le_bytes(value)].concat()
}

/// Reads all instructions that have arrived, without waiting.
pub fn read_instructions() -> Vec<Instruction> {
    let mut all = Vec::new();
    let mut message = [0; INSTRUCTION_BYTES];
    while read(io::stdin(), &mut message) == Ok(INSTRUCTION_BYTES) {
        let [kind, value @ ..] = message;
        let value = u64::from_le_bytes(value);
        all.extend(match kind {
            b's' => Some(Instruction::Start(value as u32)),
            b'k' => Some(Instruction::Stop(value as u32)),
            b'a' => Some(Instruction::StopAll),
            b'd' => Some(Instruction::Deadline(Duration::from_millis(value))),
            b'w' => Some(Instruction::Warn(unpack_warning(value))),
            b'g' => Some(Instruction::Preempted(value != 0)),
            // A newer agent may send kinds that this release does not know.
            _ => None,
        });
    }
    all
}

/// The low 16 bits hold all that a step runner needs, so that they can travel with a signal.
pub fn pack_warning(warning: v1::Warning) -> u64 {
    let lead_ms = warning.lead_ms.min(u64::MAX >> 16);
    let signal = u64::from(warning.signal.min(255));
    lead_ms << 16 | u64::from(warning.script_only) << 8 | signal
}

pub fn unpack_warning(bits: u64) -> v1::Warning {
    v1::Warning { signal: (bits & 255) as u32, script_only: bits >> 8 & 1 == 1, lead_ms: bits >> 16 }
}
