//! The routes that a running server answers.

use super::*;
use crate::models::random;
use crate::snapshot;

#[test]
fn the_routes_are_as_they_were() {
    let server = Served::new(&random(), "--api-key k");
    let (mut paths, mut lines) = (Vec::from_iter(kvern_server::paths()), String::new());
    paths.sort();
    for path in paths {
        let example = path.split_once('{').map_or(path.clone(), |(start, _)| format!("{start}main.js"));
        let status =
            |method, headers| server.send(&format!("{method} {example}"), headers, b"").finish().status;
        let mut methods = vec!["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"];
        methods.retain(|&method| !matches!(status(method, &["X-Api-Key: k"]), 404 | 405));
        let access = if status(methods[0], &[]) == 401 { "" } else { ", with no key" };
        lines += &format!("{path}: {}{access}\n", methods.join(" "));
    }
    snapshot::check("routes.txt", &lines);
}
