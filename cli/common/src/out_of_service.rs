//! Warns of the hardware that is still out of service after a resume.

use berth_proto::v1;

use crate::terminal;

/// `resumed` is the GPU that was resumed, or empty. It gets no warning, because its agent may not have cleared its
/// fault yet.
pub fn warn_if_still_out_of_service(node: &v1::Node, resumed: &str) {
    let Some(v1::Hardware { name, gpus, .. }) = &node.hardware else { return };
    if node.state() != v1::node::State::Up {
        terminal::warn(format_args!("node {name}: it still takes no work: {}", node.reason));
    }
    for (v1::Gpu { index, uuid, .. }, v1::GpuStatus { fault, .. }) in gpus.iter().zip(&node.gpus) {
        if !fault.is_empty() && uuid != resumed && resumed.parse() != Ok(*index) {
            terminal::warn(format_args!(
                "GPU {index} of {name} is still out of service: {fault}; once it is mended, \
                 `berth resume {name} --gpu {index}` returns it"
            ));
        }
    }
}
