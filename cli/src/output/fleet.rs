//! Nodes and their GPUs, as tables and as JSON.

use berth_cli_common::text::time::{local, rfc3339};
use berth_cli_common::text::{enum_name, joined, non_empty, or_empty};
use berth_ledger::Span;
use berth_proto::convert::clock_skew_warning;
use berth_proto::v1;
use serde_json::{Value, json};

use super::format::{count, gpu_types, memory, table};
use super::report::Report;

pub struct Nodes(pub Vec<v1::Node>);

pub struct Gpus {
    pub nodes: Vec<v1::Node>,
    /// Shows only the GPUs that have been held but unused for at least this long.
    pub idle_for: Option<Span>,
}

impl Report for Nodes {
    fn json(&self) -> Value {
        let json = |(node, hardware): (&v1::Node, &v1::Hardware)| {
            json!({
                "name": hardware.name,
                "state": enum_name(node.state().as_str_name()),
                "reason": non_empty(&node.reason),
                "simulated": hardware.simulated,
                "sockets": sockets(hardware),
                "cores": hardware.cores.len(),
                "cpus": cpus(hardware),
                "reserved_cores": hardware.reserved_cores,
                "cores_in_use": node.cores_in_use,
                "memory_mib": hardware.memory_mib,
                "memory_in_use_mib": node.memory_in_use_mib,
                "gpus": Value::from_iter(gpus_of(node, hardware).map(|gpu| gpu.json())),
                "partitions": hardware.partitions,
                "features": hardware.features,
                "rack": non_empty(&hardware.rack),
                "driver_fault": non_empty(&node.driver_fault),
                "unenforced": node.unenforced,
                "clash": non_empty(&node.clash),
                "load": node.load.as_ref().map(|load| json!({"average": load.average, "memory_used_mib": load.memory_used_mib})),
                "clock_offset_s": node.load.as_ref().map(|load| load.clock_offset_ms / 1000),
            })
        };
        with_hardware(&self.0).map(json).collect()
    }

    fn text(&self) -> String {
        let row = |(node, hardware): (&v1::Node, &v1::Hardware)| {
            let bookable = hardware.cores.len().saturating_sub(hardware.reserved_cores.len());
            let held = node.gpus.iter().filter(|gpu| gpu.current.is_some()).count();
            [
                hardware.name.clone(),
                enum_name(node.state().as_str_name()),
                format!("{}/{bookable}", node.cores_in_use),
                format!("{}/{}", memory(node.memory_in_use_mib), memory(hardware.memory_mib)),
                if node.driver_fault.is_empty() { format!("{held}/{}", hardware.gpus.len()) } else { "?".into() },
                gpu_types(hardware.gpus.iter().map(|gpu| gpu.r#type.as_str())),
                hardware.partitions.join(","),
                or_empty(node.load.as_ref().map(|load| format!("{:.2}", load.average))),
                notes(node, hardware),
            ]
        };
        let header = ["NODE", "STATE", "CORES", "MEMORY", "GPUS", "TYPES", "PARTITIONS", "LOAD", "NOTE"];
        table(header, with_hardware(&self.0).map(row))
    }
}

impl Report for Gpus {
    fn json(&self) -> Value {
        self.all().map(|gpu| gpu.json()).collect()
    }

    fn text(&self) -> String {
        let header =
            ["NODE", "INDEX", "UUID", "TYPE", "STATE", "USE", "MEMORY", "POWER", "HOLDER", "UNTIL", "NEXT", "NOTE"];
        table(header, self.all().map(|gpu| gpu.row()))
    }
}

impl Gpus {
    fn all(&self) -> impl Iterator<Item = Gpu<'_>> {
        let all = with_hardware(&self.nodes).flat_map(|(node, hardware)| gpus_of(node, hardware));
        all.filter(|gpu| gpu.idle_time() >= self.idle_for)
    }

    /// A node whose driver is broken may have GPUs that are not listed.
    pub fn driver_faults(&self) -> impl Iterator<Item = (&str, &str)> {
        with_hardware(&self.nodes)
            .filter_map(|(node, hardware)| Some((hardware.name.as_str(), non_empty(&node.driver_fault)?)))
    }
}

pub struct Gpu<'a> {
    node: &'a v1::Node,
    pub hardware: &'a v1::Hardware,
    pub device: &'a v1::Gpu,
    status: &'a v1::GpuStatus,
}

impl Gpu<'_> {
    /// Why the GPU takes no new work, or `None` if it does.
    pub fn unavailable_reason(&self) -> Option<String> {
        non_empty(&self.status.unavailable_reason).map(str::to_owned)
    }

    fn load(&self) -> v1::GpuLoad {
        let mut all = self.node.load.iter().flat_map(|load| &load.gpus);
        all.find(|load| load.uuid == self.device.uuid).cloned().unwrap_or_default()
    }

    /// How long the GPU has been idle under its present holder.
    fn idle_time(&self) -> Option<Span> {
        self.status.held_idle_ms.map(|idle_ms| Span::from_secs(idle_ms / 1000))
    }

    fn state(&self) -> String {
        enum_name(self.status.state().as_str_name())
    }

    fn json(&self) -> Value {
        let current = self.status.current.as_ref();
        let load = self.load();
        let booking = |booking: &v1::Booking| {
            let start = rfc3339(booking.start);
            let end = rfc3339(booking.end);
            json!({"id": booking.allocation, "user": booking.user, "start": start, "end": end})
        };
        json!({
            "node": self.hardware.name,
            "index": self.device.index,
            "uuid": self.device.uuid,
            "type": self.device.r#type,
            "memory_mib": self.device.memory_mib,
            "state": self.state(),
            "reason": self.unavailable_reason(),
            "busy_percent": load.busy_percent,
            "memory_used_mib": load.memory_used_mib,
            "power_w": load.power_w,
            "idle_s": self.idle_time().map(|idle| idle.millis() / 1000),
            "holder": current.map(|holder| holder.allocation),
            "user": current.map(|holder| &holder.user),
            "until": current.and_then(|holder| rfc3339(holder.end)),
            "next": self.status.next.as_ref().map(booking),
            "simulated": self.hardware.simulated,
        })
    }

    fn row(&self) -> [String; 12] {
        let current = self.status.current.as_ref();
        let next = self.status.next.as_ref();
        let holder = |booking: &v1::Booking| format!("{} ({})", booking.allocation, booking.user);
        let load = self.load();
        let simulated = self.hardware.simulated.then(|| "simulated".to_owned());
        let notes = [simulated, self.idle_time().map(|idle| format!("idle for {idle}")), self.unavailable_reason()];
        [
            self.hardware.name.clone(),
            self.device.index.to_string(),
            self.device.uuid.clone(),
            self.device.r#type.clone(),
            self.state(),
            or_empty(load.busy_percent.map(|percent| format!("{percent}%"))),
            or_empty(load.memory_used_mib.map(memory)),
            or_empty(load.power_w.map(|watts| format!("{watts}W"))),
            or_empty(current.map(holder)),
            local(current.and_then(|booking| booking.end)),
            or_empty(next.map(|booking| format!("{} at {}", holder(booking), local(booking.start)))),
            joined(notes.into_iter().flatten(), "; "),
        ]
    }
}

pub fn with_hardware(nodes: &[v1::Node]) -> impl Iterator<Item = (&v1::Node, &v1::Hardware)> {
    nodes.iter().filter_map(|node| Some((node, node.hardware.as_ref()?)))
}

pub fn gpus_of<'a>(node: &'a v1::Node, hardware: &'a v1::Hardware) -> impl Iterator<Item = Gpu<'a>> {
    hardware.gpus.iter().zip(&node.gpus).map(move |(device, status)| Gpu { node, hardware, device, status })
}

fn notes(node: &v1::Node, hardware: &v1::Hardware) -> String {
    let faulty = node.gpus.iter().filter(|gpu| !gpu.fault.is_empty()).count();
    let remarks = [
        hardware.simulated.then(|| "simulated".to_owned()),
        non_empty(&node.reason).map(str::to_owned),
        non_empty(&node.clash).map(str::to_owned),
        non_empty(&node.driver_fault).map(|fault| format!("GPU driver fault: {fault}")),
        (faulty > 0).then(|| format!("{} out of service", count(faulty as u64, "GPU"))),
        node.load
            .as_ref()
            .and_then(|load| clock_skew_warning(load.clock_offset_ms))
            .map(|trouble| format!("its {trouble}")),
        (!node.unenforced.is_empty()).then(|| format!("unconfined: {}", node.unenforced.join(","))),
    ];
    joined(remarks.into_iter().flatten(), "; ")
}

pub fn sockets(hardware: &v1::Hardware) -> u32 {
    hardware.cores.last().map_or(0, |core| core.socket + 1)
}

pub fn cpus(hardware: &v1::Hardware) -> usize {
    hardware.cores.iter().map(|core| core.cpus.len()).sum()
}
