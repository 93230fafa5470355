//! The cryptography that TLS uses, and the clock against which certificates are checked.

use std::time::SystemTime;

use berth_ledger::Time;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};

/// Without P-384, which rustls chooses whenever both sides have it, and which makes a handshake several times dearer.
pub(crate) fn crypto_provider() -> CryptoProvider {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but it is what tonic's side uses")]
    CryptoProvider { kx_groups: vec![ring::kx_group::X25519, ring::kx_group::SECP256R1], ..ring::default_provider() }
}

/// Makes the whole process offer the controllers' key exchange first, which saves each connection a round trip.
pub fn install_crypto_provider() {
    let _ = crypto_provider().install_default();
}

/// This machine's clock, which is what certificates' dates are held against.
pub fn now() -> Time {
    Time::from_millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64)
}
