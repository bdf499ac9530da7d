//! Serves every route under a path.

use axum::Router;
use axum::extract::Request;
use axum::http::Uri;
use axum::response::{IntoResponse, Redirect};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;

use crate::Kind;
use crate::error::Dialect;

/// The routes see a request as if it had no prefix.
pub fn under_prefix(routes: Router, prefix: String) -> Router {
    if prefix.is_empty() {
        return routes;
    }
    let routes = TowerToHyperService::new(routes);
    Router::new().fallback(move |mut request: Request| async move {
        // The page finds its files and the routes by relative addresses.
        if request.uri().path() == prefix {
            return Redirect::temporary(&format!("{prefix}/")).into_response();
        }
        let Some(inner) = without(&prefix, request.uri()) else {
            return Kind::NotFound.error(format!("every route is under {prefix}")).response(Dialect::Plain);
        };
        *request.uri_mut() = inner;
        routes.call(request).await.into_response()
    })
}

fn without(prefix: &str, uri: &Uri) -> Option<Uri> {
    uri.path_and_query()?.as_str().strip_prefix(prefix).filter(|rest| rest.starts_with('/'))?.parse().ok()
}
