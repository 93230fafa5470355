//! `berth audit` checks the ledger against the guarantees.

use std::process::ExitCode;

use berth_cli_common::call;
use berth_cli_common::connection::session::Session;
use berth_cli_common::failure::{Failure, Result};
use berth_cli_common::global_flags::GlobalFlags;
use berth_cli_common::text::joined;
use berth_proto::v1;
use berth_proto::v1::audit_report::Breach;
use clap::Args;
use serde_json::{Value, json};

use crate::flags::StaleFlag;
use crate::output::{self, Report, count, table};

#[derive(Args)]
#[command(after_help = "It exits with 1 if a guarantee is breached.\n\nExample:\n  berth audit")]
pub struct AuditArgs {
    #[command(flatten)]
    staleness: StaleFlag,
}

pub async fn audit(global: &GlobalFlags, args: AuditArgs) -> Result<ExitCode> {
    let client = &Session::open(global)?.client;
    let report = call!(client.cluster.audit(v1::AuditRequest { stale: args.staleness.stale }))?;
    output::print(global, &report)?;
    if report.breaches.is_empty() {
        Ok(ExitCode::SUCCESS)
    } else {
        Err(Failure::failed("the ledger breaches a guarantee"))
    }
}

impl Report for v1::AuditReport {
    fn json(&self) -> Value {
        let breach = |breach: &Breach| json!({"guarantee": breach.guarantee, "allocations": breach.allocations, "detail": breach.detail});
        json!({
            "revision": self.revision,
            "allocations": self.allocations,
            "gpu_windows": self.gpu_windows,
            "exceptions": self.exceptions,
            "breaches": Value::from_iter(self.breaches.iter().map(breach)),
        })
    }

    fn text(&self) -> String {
        let checked = format!(
            "Checked {} and {} at revision {}, with {} recorded.\n",
            count(self.allocations, "allocation"),
            count(self.gpu_windows, "GPU window"),
            self.revision,
            count(self.exceptions, "exception"),
        );
        if self.breaches.is_empty() {
            return checked
                + "No breach: nothing overlaps, every booking is whole, and no promise was broken without cause.\n";
        }
        let row = |breach: &Breach| [breach.guarantee.clone(), joined(&breach.allocations, ","), breach.detail.clone()];
        checked + "\n" + &table(["GUARANTEE", "ALLOCATIONS", "BREACH"], self.breaches.iter().map(row))
    }
}
