//! The running openraft instance.

pub type Raft = openraft::Raft<Types, StateMachine>;

use crate::storage::StateMachine;
use crate::storage::types::Types;
