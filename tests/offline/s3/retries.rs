//! Throttling, timeouts and a wrong clock pass, and cost no item.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use bricklog::mirror::Destination;
use jiff::fmt::rfc2822::DateTimePrinter;
use jiff::{SignedDuration, Timestamp};

use super::server::Reply;
use super::{claimed, make, open};

#[test]
fn what_amazon_calls_temporary_is_tried_again() {
    let server = server_or_return!();
    let to = claimed();
    for (status, code) in [
        (400, "BadDigest"),
        (400, "IncompleteBody"),
        (400, "KMS.ThrottlingException"),
        (400, "RequestTimeout"),
        (400, "ThrottlingException"),
        (403, "RequestTimeTooSkewed"),
        (409, "ConditionalRequestConflict"),
        (409, "OperationAborted"),
        (429, "TooManyRequests"),
        (500, "InternalError"),
        (503, "SlowDown"),
        (524, ""),
    ] {
        server.fail("PutObject", 1, Reply::error(status, code));
        make(&to, &format!("{status}{code}")).expect(code);
        assert_eq!(server.count("PutObject"), 2);
    }
    server.fail("PutObject", 1, Reply::new(400, "<Error><Code>Req").with("content-length", 99));
    make(&to, "the error was cut short").unwrap();
}

#[test]
fn a_lasting_refusal_is_not_tried_again() {
    let server = server_or_return!();
    let to = claimed();
    for (status, code, kind) in [
        (403, "AccessDenied", ErrorKind::PermissionDenied),
        (200, "AccessDenied", ErrorKind::PermissionDenied),
        (400, "XMinioAdminBucketQuotaExceeded", ErrorKind::StorageFull),
    ] {
        server.fail("PutObject", 1, Reply::error(status, code));
        let error = make(&to, "file").unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(code), "{error:?}");
    }
}

#[test]
fn retry_after_is_obeyed() {
    let server = server_or_return!();
    let (to, began) = (claimed(), Instant::now());
    server.fail("PutObject", 1, Reply::error(429, "SlowDown").with("retry-after", 2));
    make(&to, "file").unwrap();
    assert!(began.elapsed() >= Duration::from_secs(2));
}

/// `NotConnected` is what makes a worker start paused, and not give up.
#[test]
fn throttling_that_goes_on_is_an_outage() {
    let server = server_or_return!();
    server.fail("GetObject", usize::MAX, Reply::error(400, "ThrottlingException"));
    assert_eq!(open().unwrap().tenancy().unwrap_err().kind(), ErrorKind::NotConnected);
}

#[test]
fn requests_are_signed_by_the_servers_clock_once_this_hosts_is_refused() {
    let server = server_or_return!();
    let to = claimed();
    for hours in [3, -3, 0] {
        server.hook(move |request, _| {
            let now = Timestamp::now() + SignedDuration::from_hours(hours);
            let signed: Timestamp = request.query["X-Amz-Date"].parse().unwrap();
            let date = DateTimePrinter::new().timestamp_to_rfc9110_string(&now).unwrap();
            let is_off = now.duration_since(signed).abs() > SignedDuration::from_mins(15);
            is_off.then(|| Reply::error(403, "AccessDenied").with("date", date))
        });
        make(&to, &format!("file{hours}")).unwrap();
    }
}

#[test]
fn a_wrong_date_on_a_success_does_not_change_the_signatures() {
    let server = server_or_return!();
    server.hook(|request, bucket| {
        Some(bucket.answer(request).with("date", "Mon, 01 Jan 2001 00:00:00 GMT"))
    });
    make(&claimed(), "file").unwrap();
    assert!(server.state().requests.iter().all(|it| !it.query["X-Amz-Date"].starts_with("2001")));
}

#[test]
fn a_load_balancers_404_does_not_make_an_object_absent() {
    let server = server_or_return!();
    server.hook(|request, bucket| Some(bucket.answer(request).with("x-amz-request-id", "1")));
    let to = claimed();
    make(&to, "file").unwrap();
    server.fail("HeadObject", 1, Reply::new(404, ""));
    assert!(to.look(&crate::conformance::at(b"file")).unwrap().is_some());
}

#[test]
fn one_keys_spoiled_signature_stops_no_other_request() {
    let server = server_or_return!();
    let to = claimed();
    server.hook(|it, _| (it.key == "odd").then(|| Reply::error(403, "SignatureDoesNotMatch")));
    make(&to, "odd").unwrap_err();
    make(&to, "plain").unwrap();
}
