//! One request to Berth, made again and again under new keys.
//!
//! The load generator shares the machine with the controllers. So it encodes the request once, and decodes no more of
//! an answer than shows that devices were booked. The bytes that are sent are those of the full messages.

use berth_proto::v1;
use prost::Message;
use prost::bytes::Bytes;

use crate::grpc::Connection;
use crate::load::new_key;

/// A `CreateRequest` whose inner messages are encoded already.
#[derive(Clone, Message)]
struct Create {
    #[prost(string, tag = 1)]
    key: String,
    #[prost(bytes = "bytes", tag = 3)]
    request: Bytes,
    #[prost(bytes = "bytes", tag = 4)]
    work: Bytes,
    #[prost(bytes = "bytes", tag = 5)]
    log_files: Bytes,
}

#[derive(Message)]
struct Batch {
    #[prost(message, repeated, tag = 1)]
    requests: Vec<Create>,
}

#[derive(Message)]
struct Allocation {
    #[prost(enumeration = "v1::State", tag = 3)]
    state: i32,
    #[prost(message, repeated, tag = 17)]
    nodes: Vec<Share>,
}

#[derive(Message)]
struct Share {
    #[prost(bytes = "bytes", tag = 4)]
    packed_cores: Bytes,
    #[prost(message, repeated, tag = 6)]
    gpus: Vec<Gpu>,
}

#[derive(Message)]
struct Gpu {
    #[prost(bytes = "bytes", tag = 2)]
    uuid: Bytes,
}

#[derive(Message)]
struct BatchAnswer {
    #[prost(message, repeated, tag = 1)]
    results: Vec<BatchResult>,
}

#[derive(Message)]
struct BatchResult {
    #[prost(message, tag = 1)]
    allocation: Option<Allocation>,
    #[prost(message, boxed, tag = 2)]
    refused: Option<Box<v1::batch_create_response::Refused>>,
}

pub struct Repeated {
    create: Create,
    wants_gpu: bool,
}

impl Repeated {
    pub fn new(full: &v1::CreateRequest) -> Self {
        let create = Create::decode(&*full.encode_to_vec()).unwrap();
        assert_eq!(create.encode_to_vec(), full.encode_to_vec());
        let resources = full.request.as_ref().and_then(|request| request.resources.as_ref());
        Self { create, wants_gpu: resources.is_some_and(|resources| resources.gpus.is_some()) }
    }

    fn with_new_key(&self) -> Create {
        let Create { request, work, log_files, .. } = &self.create;
        Create { key: new_key(), request: request.clone(), work: work.clone(), log_files: log_files.clone() }
    }

    fn check_booked(&self, allocation: &Allocation) {
        let names_devices = |share: &Share| {
            !share.packed_cores.is_empty() && (!self.wants_gpu || share.gpus.iter().any(|gpu| !gpu.uuid.is_empty()))
        };
        assert!(
            allocation.state() == v1::State::Booked && allocation.nodes.iter().any(names_devices),
            "{allocation:?}"
        );
    }

    pub async fn book(&self, berth: &mut Connection) {
        self.check_booked(&berth.call("/berth.v1.Allocations/Create", self.with_new_key()).await.unwrap());
    }

    pub async fn book_batch(&self, berth: &mut Connection, size: usize) {
        let batch = Batch { requests: (0..size).map(|_| self.with_new_key()).collect() };
        let answer: BatchAnswer = berth.call("/berth.v1.Allocations/BatchCreate", batch).await.unwrap();
        assert_eq!(answer.results.len(), size);
        for result in &answer.results {
            self.check_booked(result.allocation.as_ref().unwrap_or_else(|| panic!("{:?}", result.refused)));
        }
    }
}
