//! GetUsage, which any replica answers from its own copy.

use berth_proto::convert::{duration, timestamp};
use berth_proto::v1;
use tonic::Status;

use crate::api::service::Service;
use crate::clocks;
use crate::query::{UsageSums, usage_period};

/// One call adds up this many pages of a listing, so that it ends well within a client's timeout.
const LISTING_PAGES_PER_CALL: usize = 10;

impl Service {
    pub async fn sum_usage(&self, request: v1::UsageRequest) -> Result<v1::UsageResponse, Status> {
        self.catch_up_unless(request.stale).await?;
        let history = self.controller.read(|committed, _| Ok(committed.state.ledger.policy().history)).await?;
        let now = clocks::utc();
        let period = usage_period(&request, now, history)?;
        let (from, to) = (Some(timestamp(period.start)), Some(timestamp(period.end)));

        let mut sums = UsageSums::new(period, request.group_by());
        let v1::UsageRequest { user, account, stale, page_token, .. } = request;
        let filter = Some(v1::Filter { user, account, from, to, ..Default::default() });
        let mut listing = v1::ListRequest { filter, include_ended: true, page_size: u32::MAX, page_token, stale };
        for _ in 0..LISTING_PAGES_PER_CALL {
            let page = self.list_page(listing.clone()).await?;
            page.allocations.iter().for_each(|allocation| sums.add(allocation));
            listing.page_token = page.next_page_token;
            if listing.page_token.is_empty() {
                break;
            }
        }
        Ok(v1::UsageResponse {
            from,
            to,
            exceeded_history: (period.start < now - history).then(|| duration(history)),
            restarted: sums.restarted,
            rows: sums.into_rows(),
            next_page_token: listing.page_token,
        })
    }
}
