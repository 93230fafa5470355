//! The cryptography that TLS uses, and the clock against which certificates are checked.

use std::time::SystemTime;

use berth_ledger::Time;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};

/// The provider leaves out P-384. rustls chooses it whenever both sides have it, and it makes a handshake several times
/// slower.
pub(crate) fn crypto_provider() -> CryptoProvider {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but it is what tonic's side uses")]
    CryptoProvider { kx_groups: vec![ring::kx_group::X25519, ring::kx_group::SECP256R1], ..ring::default_provider() }
}

/// Makes the whole process offer the controllers' preferred key exchange first, which saves each connection a round
/// trip.
pub fn install_crypto_provider() {
    let _ = crypto_provider().install_default();
}

/// This machine's clock, against which the dates of certificates are checked.
pub fn now() -> Time {
    Time::from_millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64)
}
