//! The values of `--distribution` and `--hint`.

use berth_ledger::{Distribution, SocketOrder};

use super::amounts::count;
use super::error::{Unsupported, ValueError};
use crate::text::InvalidValue;

/// `NODES[:SOCKETS[:CORES]]`, where `*` is the default. An arbitrary distribution's list of nodes is left empty.
pub fn distribution(text: &str) -> Result<(Distribution, Option<SocketOrder>), ValueError> {
    let lower = text.to_ascii_lowercase();
    if lower.split(',').any(|part| matches!(part, "pack" | "nopack")) {
        return Err(Unsupported::Because("this release has no setting for Pack or NoPack").into());
    }
    let mut levels = lower.splitn(3, ':');
    let over_nodes = match levels.next().unwrap_or_default() {
        "*" | "block" => Distribution::Block,
        "cyclic" => Distribution::Cyclic,
        "arbitrary" => Distribution::Arbitrary(Default::default()),
        other => match other.strip_prefix("plane=") {
            Some(size) => Distribution::Plane(count(size)?),
            None => return Err(InvalidValue::new(other, "block, cyclic, plane=N or arbitrary").into()),
        },
    };
    let over_sockets = socket_order(levels.next())?;
    let over_cores = socket_order(levels.next())?;
    if over_cores.is_some_and(|order| order != SocketOrder::Block) {
        let reason = "tasks fill a socket's cores in order, so the third part can only be block";
        return Err(Unsupported::Because(reason).into());
    }
    Ok((over_nodes, over_sockets))
}

fn socket_order(level: Option<&str>) -> Result<Option<SocketOrder>, InvalidValue> {
    match level {
        None | Some("*") => Ok(None),
        Some("block") => Ok(Some(SocketOrder::Block)),
        Some("cyclic") => Ok(Some(SocketOrder::Cyclic)),
        Some("fcyclic") => Ok(Some(SocketOrder::FullCyclic)),
        Some(other) => Err(InvalidValue::new(other, "block, cyclic or fcyclic")),
    }
}

/// The threads per core that a hint stands for. `None` is all of them.
pub fn hinted_threads(text: &str) -> Result<Option<u32>, InvalidValue> {
    match text.to_ascii_lowercase().as_str() {
        "nomultithread" | "compute_bound" | "memory_bound" => Ok(Some(1)),
        "multithread" => Ok(None),
        _ => Err(InvalidValue::new(text, "nomultithread, multithread, compute_bound or memory_bound")),
    }
}
