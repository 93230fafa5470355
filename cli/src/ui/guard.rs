//! Keeps out other users of this machine, and other sites in this user's browser.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{self, HeaderName};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;
use uuid::Uuid;

/// The hosts that a request may name. Any port is accepted, because SSH may forward a different one. Other names are
/// refused, because a hostile site could point its own name at 127.0.0.1.
const HOSTS: [&str; 3] = ["127.0.0.1", "localhost", "[::1]"];

/// No trusted types are allowed, so the browser refuses to turn any string into markup.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", CONTENT_SECURITY_POLICY),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// The secret that authorises API calls. The page sends it in a header, because a cookie would also be sent to every
/// other port of 127.0.0.1, where other users may listen.
#[derive(Clone)]
pub struct Secret(Arc<str>);

impl Secret {
    pub fn generate() -> Self {
        Self(format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple()).into())
    }

    /// The secret goes in the link's fragment, which a browser never sends to a server.
    pub fn link(&self, address: SocketAddr) -> String {
        format!("http://{address}/#secret={}", self.0)
    }
}

fn text(request: &Request, name: HeaderName) -> Option<&str> {
    request.headers().get(name).map(|value| value.to_str().unwrap_or_default())
}

pub async fn require_secret(State(secret): State<Secret>, request: Request, next: Next) -> Response {
    let given = text(&request, header::AUTHORIZATION).and_then(|value| value.strip_prefix("Bearer "));
    if given.unwrap_or_default().as_bytes().ct_eq(secret.0.as_bytes()).into() {
        next.run(request).await
    } else {
        (StatusCode::UNAUTHORIZED, "open the link that `berth ui` printed").into_response()
    }
}

pub async fn require_own_origin(request: Request, next: Next) -> Response {
    let host = text(&request, header::HOST).unwrap_or_default();
    let is_loopback = host.parse::<Authority>().is_ok_and(|authority| HOSTS.contains(&authority.host()));
    let is_own = text(&request, header::ORIGIN).is_none_or(|origin| origin.strip_prefix("http://") == Some(host));
    let mut response = match (is_loopback, is_own) {
        (false, _) => (StatusCode::FORBIDDEN, "the page is served only as 127.0.0.1 or localhost").into_response(),
        (_, false) => (StatusCode::FORBIDDEN, "only the page itself may call this server").into_response(),
        _ => next.run(request).await,
    };
    let headers = HEADERS.map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)));
    response.headers_mut().extend(headers);
    response
}
