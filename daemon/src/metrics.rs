//! A daemon's metrics, read afresh for each scrape and served to Prometheus.

use std::io;
use std::net::SocketAddr;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::{Metric, Registry};
use tokio::net::TcpListener;

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub type Labels = Vec<(&'static str, String)>;

/// One scrape's answer. Every name gets the prefix `berth_`.
pub struct Scrape(Registry);

impl Scrape {
    pub fn new(credentials: &berth_client::Credentials) -> Self {
        let (role, own) = (credentials.identity().role, credentials.current());
        let mut scrape = Self(Registry::with_prefix("berth"));
        let labels = vec![("role", role.as_str().to_owned()), ("version", env!("CARGO_PKG_VERSION").to_owned())];
        scrape.gauges("build_info", "Always 1; its labels give the daemon's role and release", [(labels, 1)]);
        let now = berth_client::trust::now();
        let seconds_from = |time| own.leaf.expires.since(time).millis() / 1000;
        scrape.gauge(
            "certificate_life_seconds",
            "How long its certificate was issued for",
            seconds_from(own.leaf.signed),
        );
        scrape.gauge("certificate_left_seconds", "Until its certificate expires", seconds_from(now));
        let ca_left = own.bundle.certificates().iter().map(|ca| ca.expires.since(now)).min();
        let ca_left = ca_left.unwrap_or_default().millis() / 1000;
        scrape.gauge("ca_left_seconds", "Until the first of the CAs that it trusts expires", ca_left);
        scrape
    }

    pub fn add(&mut self, name: &str, help: &str, metric: impl Metric) {
        self.0.register(name, help, metric);
    }

    pub fn gauge(&mut self, name: &str, help: &str, value: impl TryInto<i64>) {
        self.add(name, help, ConstGauge::new(value.try_into().unwrap_or(i64::MAX)));
    }

    /// Values with the same labels are added up.
    pub fn gauges(&mut self, name: &str, help: &str, values: impl IntoIterator<Item = (Labels, u64)>) {
        let family = Family::<Labels, Gauge>::default();
        for (labels, value) in values {
            family.get_or_create(&labels).inc_by(value.try_into().unwrap_or(i64::MAX));
        }
        self.add(name, help, family);
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot serve metrics on {address}: {cause}")]
pub struct MetricsError {
    address: SocketAddr,
    cause: io::Error,
}

/// Answers `GET /metrics`, and returns only if it fails. Without an address, it never returns and serves nothing.
pub async fn serve<F>(address: Option<SocketAddr>, read: impl Fn() -> F + Clone + Send + Sync + 'static) -> MetricsError
where
    F: Future<Output = Scrape> + Send,
{
    let Some(address) = address else { return std::future::pending().await };
    // Scrapes are answered one at a time, so that a flood of them takes no more than one thread from the daemon.
    let lock = std::sync::Arc::new(tokio::sync::Mutex::new(()));
    let answer = move || async move {
        let _guard = lock.lock().await;
        let (scrape, mut text) = (read().await, String::new());
        let encoded = encode(&mut text, &scrape.0).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
        encoded.map(|()| ([(CONTENT_TYPE, OPENMETRICS)], text))
    };
    let router = Router::new().route("/metrics", get(answer));
    let served = async { axum::serve(TcpListener::bind(address).await?, router).await };
    MetricsError { address, cause: served.await.err().unwrap_or_else(|| io::Error::other("the server stopped")) }
}
