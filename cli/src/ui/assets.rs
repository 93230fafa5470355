//! Serves the page's files, which are embedded unchanged. They hold no data from the cluster, so they need no secret.

use axum::http::header::CONTENT_TYPE;
use axum::http::{StatusCode, Uri};
use axum::response::IntoResponse;

macro_rules! embed {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("page/", $name)))),*] };
}

const FILES: &[(&str, &str)] = embed![
    "index.html",
    "icon.svg",
    "style.css",
    "api.js",
    "details.js",
    "dom.js",
    "format.js",
    "layout.js",
    "main.js",
    "paint.js",
    "panels.js",
    "reserve.js",
    "store.js",
    "timeline.js",
    "viewport.js",
];

pub async fn serve(uri: Uri) -> Result<impl IntoResponse, StatusCode> {
    let wanted = if uri.path() == "/" { "index.html" } else { uri.path().trim_start_matches('/') };
    let (name, text) = FILES.iter().find(|(name, _)| *name == wanted).ok_or(StatusCode::NOT_FOUND)?;
    let kind = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Ok(([(CONTENT_TYPE, kind)], *text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_module_that_is_imported_is_embedded() {
        let imported = FILES.iter().flat_map(|(_, text)| text.split(" from \"./").skip(1));
        let imported = Vec::from_iter(imported.filter_map(|rest| rest.split('"').next()));
        assert!(imported.contains(&"store.js"));
        for module in imported {
            assert!(FILES.iter().any(|(name, _)| *name == module), "{module}");
        }
    }
}
