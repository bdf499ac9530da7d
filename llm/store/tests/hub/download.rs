//! Downloads that break, resume or arrive wrong.

use std::fs;
use std::time::Instant;

use kvern_models::Runnable;
use kvern_store::Source;

use crate::mock::{REPOSITORY, Response};
use crate::{FILE_LEN, MODEL, Setup};

impl Setup {
    fn tamper_with_downloads(&self, mut tamper: impl FnMut(&mut Response) + Send + 'static) {
        self.mock.tamper(move |request, response| request.stored_file().map_or((), |_| tamper(response)));
    }

    /// Leaves the first 3,000 bytes of the model behind, as an interrupted run does.
    fn interrupted() -> Self {
        let setup = Self::new(&[MODEL]);
        let mut allowance = 3_000;
        setup.tamper_with_downloads(move |response| response.cut_at = std::mem::take(&mut allowance));
        setup.assert_fails(REPOSITORY, "owner/name: cannot get m-Q4_K_M.gguf");
        assert!(!setup.blob(MODEL).exists());
        setup.mock.tamper(|_, _| {});
        setup.requests();
        setup
    }
}

#[test]
fn a_download_goes_on_for_as_long_as_it_advances() {
    let setup = Setup::new(&[MODEL]);
    setup.tamper_with_downloads(|response| response.cut_at = 1_000);
    setup.assert_gets_model();
    let expected: Vec<_> = (0..FILE_LEN).step_by(1_000).map(|offset| format!("{MODEL}@{offset}")).collect();
    assert_eq!(setup.downloads(), expected);
}

#[test]
fn a_later_run_resumes_and_reports_progress_from_there() {
    let setup = Setup::interrupted();
    let mut reports = Vec::new();
    let located =
        setup.hub.locate(&Source::PathOrName(REPOSITORY.into()), Some(&Runnable), &mut |progress| {
            assert_eq!((progress.file, progress.total), (MODEL, FILE_LEN as u64));
            reports.push(progress.done);
        });
    assert_eq!(located.unwrap(), setup.assert_gets_model());
    assert!(
        reports.is_sorted() && reports[0] == 3_000 && reports.ends_with(&[FILE_LEN as u64]),
        "{reports:?}"
    );
    assert_eq!(setup.downloads(), ["m-Q4_K_M.gguf@3000"]);
}

#[test]
fn a_server_that_ignores_the_range_starts_over() {
    let setup = Setup::interrupted();
    let whole = setup.mock.state().files[MODEL].clone();
    setup.tamper_with_downloads(move |response| *response = Response::new(200, &*whole));
    setup.assert_gets_model();
    assert_eq!(setup.downloads().len(), 1);
}

#[test]
fn a_server_that_sends_another_range_is_refused() {
    let setup = Setup::interrupted();
    setup.tamper_with_downloads(|response| response.headers[0].1 = "bytes 300-9999/10000".into());
    setup.assert_fails(REPOSITORY, "another part of m-Q4_K_M.gguf");
}

#[test]
fn a_spoilt_partial_file_is_discarded() {
    for len in [3_000, FILE_LEN, FILE_LEN + 1] {
        let setup = Setup::interrupted();
        fs::write(setup.blob(MODEL).with_extension("incomplete"), vec![0; len]).unwrap();
        setup.assert_gets_model();
    }
}

#[test]
fn a_failed_update_leaves_the_old_model_in_use() {
    type Spoil = fn(&mut Response);
    let failures: [(Spoil, &str); 4] = [
        (|response| response.body[9] ^= 1, "is corrupt: its SHA-256 is"),
        (|response| response.body.push(0), "is corrupt: it is longer than 10000 bytes"),
        (|response| response.body.clear(), "it ended after 0 of 10000 bytes"),
        (|response| response.status = 403, "refused the request for m-Q4_K_M.gguf with status 403"),
    ];
    for (spoil, expected) in failures {
        let mut setup = Setup::new(&[MODEL]);
        let old = fs::read(setup.assert_gets_model()).unwrap();
        setup.mock.state().files.get_mut(MODEL).unwrap().reverse();
        setup.tamper_with_downloads(spoil);
        setup.assert_fails(REPOSITORY, expected);
        setup.hub.offline = true;
        assert_eq!(fs::read(setup.locate(REPOSITORY).unwrap()).unwrap(), old);

        setup.hub.offline = false;
        setup.mock.tamper(|_, _| {});
        setup.assert_gets_model();
    }
}

#[test]
fn a_busy_hub_is_asked_again_a_few_times() {
    let setup = Setup::new(&[MODEL]);
    setup.mock.tamper(|_, response| *response = Response::new(502, ""));
    setup.assert_fails(REPOSITORY, "status 502");
    assert_eq!(setup.requests().len(), 5);

    let mut statuses = [429, 500].into_iter();
    setup.mock.tamper(move |_, response| {
        if let Some(status) = statuses.next() {
            *response = Response::new(status, "").with("retry-after", "0");
        }
    });
    setup.assert_gets_model();
}

#[test]
fn the_token_goes_to_the_hub_but_not_where_it_redirects() {
    let mut setup = Setup::new(&[MODEL]);
    setup.hub.token = Some("secret".into());
    setup.assert_gets_model();
    let sent: Vec<_> = setup.requests().into_iter().map(|request| request.authorization).collect();
    let bearer = Some("Bearer secret".to_owned());
    assert_eq!(sent, [bearer.clone(), bearer.clone(), bearer, None]);
}

#[test]
fn a_renamed_repository_is_followed_with_the_token() {
    let mut setup = Setup::new(&[MODEL]);
    setup.hub.token = Some("secret".into());
    setup.mock.tamper(|request, response| {
        if request.path.contains("/old/") {
            *response = Response::new(307, "").with("location", request.path.replace("/old/", "/owner/"));
        }
    });
    assert_eq!(fs::read(setup.locate("old/name").unwrap()).unwrap(), setup.mock.state().files[MODEL]);
    let requests = setup.requests();
    assert!(
        requests.iter().all(|request| request.authorization.is_some() == request.stored_file().is_none())
    );
}

#[test]
fn another_port_of_the_same_host_does_not_get_the_token() {
    let (mut setup, other) = (Setup::new(&[MODEL]), Setup::new(&[MODEL]));
    setup.hub.token = Some("secret".into());
    let elsewhere = other.mock.endpoint.clone();
    setup.mock.tamper(move |request, response| {
        *response = Response::new(302, "").with("location", format!("{elsewhere}{}", request.path));
    });
    setup.assert_gets_model();
    let requests = other.requests();
    assert!(!requests.is_empty() && requests.iter().all(|request| request.authorization.is_none()));
}

#[test]
fn redirects_that_never_end_are_given_up() {
    let setup = Setup::new(&[MODEL]);
    setup.mock.tamper(|_, response| *response = Response::new(302, "").with("location", "/again"));
    setup.assert_fails(REPOSITORY, "too many redirects");
    assert_eq!(setup.requests().len(), 11);
}

#[test]
fn a_busy_store_is_asked_again_for_the_same_range() {
    let setup = Setup::interrupted();
    let mut statuses = [429, 503].into_iter();
    setup.tamper_with_downloads(move |response| {
        statuses.next().into_iter().for_each(|status| *response = Response::new(status, "Busy"));
    });
    setup.assert_gets_model();
    assert_eq!(setup.downloads(), ["m-Q4_K_M.gguf@3000"; 3]);
}

#[test]
fn a_failed_write_leaves_the_old_model_and_the_next_try_works() {
    for extension in ["incomplete", ""] {
        let mut setup = Setup::new(&[MODEL]);
        let old = fs::read(setup.assert_gets_model()).unwrap();
        setup.mock.state().files.get_mut(MODEL).unwrap().reverse();
        let obstacle = setup.blob(MODEL).with_extension(extension);
        fs::create_dir(&obstacle).unwrap();
        setup.assert_fails(REPOSITORY, "cannot write");
        setup.hub.offline = true;
        assert_eq!(fs::read(setup.locate(REPOSITORY).unwrap()).unwrap(), old);

        fs::remove_dir(obstacle).unwrap();
        setup.hub.offline = false;
        setup.assert_gets_model();
    }
}

#[test]
fn a_spent_rate_limit_is_waited_out() {
    for (limit, waits) in [(r#""api";r=0;t=1"#, true), (r#""api"; r=7; t=300"#, false), ("t=;;r", false)] {
        let setup = Setup::new(&[MODEL]);
        let mut busy = Some(Response::new(429, "").with("ratelimit", limit).with("retry-after", "0"));
        setup.mock.tamper(move |_, response| busy.take().into_iter().for_each(|busy| *response = busy));
        let started = Instant::now();
        setup.assert_gets_model();
        let expected = if waits { 2..60 } else { 0..60 };
        assert!(expected.contains(&started.elapsed().as_secs()), "{limit}");
    }
}

#[test]
fn even_the_first_request_for_a_file_has_a_range() {
    let setup = Setup::new(&[MODEL]);
    setup.mock.tamper(|request, response| {
        if request.stored_file().is_some() && request.range_start.is_none() {
            *response = Response::new(400, "");
        }
    });
    setup.assert_gets_model();
}
