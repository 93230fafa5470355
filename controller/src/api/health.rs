//! A controller is healthy if it can serve a linearizable read and, when it leads, its scheduler is taking turns.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use crate::group::Controller;

/// This is longer than an election, so that an election does not end every watch.
const OUT_OF_TOUCH_AFTER: Duration = Duration::from_secs(3);
const SERVICES: [&str; 4] = ["", "berth.v1.Allocations", "berth.v1.Fleet", "berth.v1.Cluster"];

pub async fn keep_checking(controller: &Controller, reporter: HealthReporter) -> Infallible {
    let mut last_read = Instant::now();
    let mut serving = false;
    let mut reported = None;
    loop {
        if reported.replace(serving) != Some(serving) {
            for service in SERVICES {
                let status = if serving { ServingStatus::Serving } else { ServingStatus::NotServing };
                reporter.set_service_status(service, status).await;
            }
        }
        tokio::time::sleep(Duration::from_millis(if serving { 500 } else { 100 })).await;
        let can_read = controller.catch_up().await.is_ok();
        if can_read {
            last_read = Instant::now();
        }
        let in_touch = last_read.elapsed() < OUT_OF_TOUCH_AFTER && controller.integrity.check_fit().is_ok();
        controller.in_touch.send_if_modified(|known| std::mem::replace(known, in_touch) != in_touch);
        serving = can_read && !controller.is_stalled();
    }
}
