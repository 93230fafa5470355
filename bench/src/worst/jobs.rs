//! Jobs in bulk, described by the flags of `berth submit`.

use std::fmt;

use berth_proto::v1;
use berth_proto::v1::request::Limit;
use berth_proto::v1::resources::Memory;

use crate::load::new_key;
use crate::requests;

/// The scheduler can treat like jobs as one. Unlike jobs allow it no such short cut.
#[derive(Clone, Copy, PartialEq)]
pub enum Mix {
    Like,
    Unlike,
}

impl fmt::Display for Mix {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(if *self == Self::Like { "like jobs" } else { "unlike jobs" })
    }
}

pub fn from_flags(flags: &str) -> v1::CreateRequest {
    let script = berth_formats::script::parse(format!("#!/bin/sh\n#SBATCH {flags}\ntrue\n").as_bytes()).unwrap();
    let job = script.flags.resolve(&jiff::ZonedDateTime::now()).unwrap();
    let name = job.name.map_or(String::new(), |name| name.to_string());
    requests::running("true", "/", v1::CreateRequest { name, request: Some((&job.spec).into()), ..Default::default() })
}

/// Unlike copies each have a time limit and an amount of memory of their own, and up to as many GPUs as the original.
pub fn copy(original: &v1::CreateRequest, number: usize, mix: Mix) -> v1::CreateRequest {
    let mut job = v1::CreateRequest { key: new_key(), ..original.clone() };
    if mix == Mix::Unlike {
        let request = job.request.as_mut().unwrap();
        if let Some(Limit::TimeLimit(limit)) = &mut request.limit {
            limit.seconds += (number * 7919) as i64 % limit.seconds;
        }
        let resources = request.resources.get_or_insert_default();
        resources.memory = Some(Memory::MemoryPerNodeMib(1024 + number as u64 % 100_000));
        if let Some(gpus) = resources.gpus.as_mut().and_then(|gpus| gpus.per_node.as_mut()) {
            *gpus -= number as u32 % *gpus;
        }
    }
    job
}

pub fn terms(job: &mut v1::CreateRequest) -> &mut v1::Terms {
    job.request.as_mut().unwrap().terms.get_or_insert_default()
}

pub fn dependency(kind: v1::dependency::Kind, id: u64) -> v1::Dependency {
    v1::Dependency { kind: kind.into(), id, ..Default::default() }
}
