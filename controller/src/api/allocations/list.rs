//! List, which any replica answers from its own copy.

use berth_ledger::AllocationId;
use berth_proto::convert::InvalidMessage;
use berth_proto::v1;
use tonic::Status;

use crate::api::service::Service;
use crate::query::{Filter, PageRequest, list_allocations, page_size, times};

impl Service {
    pub async fn parse_filter(&self, wire: Option<v1::Filter>) -> Result<Filter, Status> {
        let filter = self.controller.read(|committed, _| {
            let (ledger, mut wire) = (&committed.state.ledger, wire.unwrap_or_default());
            times::filter_to_ledger(ledger.header(), &mut wire);
            Ok(Filter::new(wire, ledger.fleet()))
        });
        filter.await?
    }

    pub async fn list_page(&self, request: v1::ListRequest) -> Result<v1::ListResponse, Status> {
        let first = match request.page_token.as_str() {
            "" => AllocationId(0),
            token => AllocationId(
                token.parse().map_err(|_| InvalidMessage::field("page_token", "it is not one that List gave"))?,
            ),
        };
        self.catch_up_unless(request.stale).await?;
        let filter = self.parse_filter(request.filter).await?;
        let (size, include_ended, stale) = (page_size(request.page_size), request.include_ended, request.stale);
        let request = PageRequest { filter, first, size, include_ended, stale };
        self.controller.read(|committed, tables| list_allocations(&committed.state, tables, request)).await?
    }
}
