//! Object Lock, and keys that the server will not have.

use std::io::ErrorKind;

use bricklog::mirror::{Destination, Kind};

use super::server::{Reply, Server};
use super::{claimed, filled, make, open, rename};
use crate::conformance::{self, at};

const TREE: [&str; 7] = ["old/", "old/a", "old/b", "old/c/", "old/c/d", "old/e", "old/f"];

/// As Amazon's is with a default retention period.
fn lock_the_bucket(server: &Server) {
    server.hook(|request, bucket| {
        let is_upload = matches!(request.action(), "PutObject" | "UploadPart");
        Some(if is_upload && !request.headers.contains_key("content-md5") {
            Reply::error(400, "InvalidRequest")
        } else {
            bucket.answer(request).with("x-amz-version-id", "1")
        })
    });
}

#[test]
fn a_bucket_with_object_lock_conforms() {
    lock_the_bucket(&server_or_return!());
    conformance::check(|| Box::new(open().unwrap()));
}

#[test]
fn probing_a_versioned_bucket_leaves_no_version() {
    let server = server_or_return!();
    drop(claimed());
    lock_the_bucket(&server);
    claimed().probe_space().unwrap();
    assert_eq!(server.count("PutObject") + server.count("DeleteObject"), 0);
    assert!(server.state().bucket.uploads.is_empty());

    server.hook(|request, bucket| match request.method.as_str() {
        "PUT" => Some(Reply::error(507, "XMinioStorageFull")),
        _ => Some(bucket.answer(request).with("x-amz-version-id", "1")),
    });
    assert_eq!(claimed().probe_space().unwrap_err().kind(), ErrorKind::StorageFull);
}

#[test]
fn a_refused_key_is_absent_and_fails_only_its_own_write() {
    let server = server_or_return!();
    let to = filled(&["file"]);
    for (status, code) in [
        (400, "InvalidObjectName"),
        (400, "InvalidURI"),
        (400, "KeyTooLongError"),
        (400, "XMinioInvalidObjectName"),
        (400, "XMinioInvalidResourceName"),
        (414, ""),
    ] {
        server.hook(move |request, _| {
            let key = request.query.get("prefix").unwrap_or(&request.key);
            key.contains("odd").then(|| Reply::error(status, code))
        });
        assert_eq!(to.look(&at(b"odd")).expect(code), None);
        for error in [make(&to, "odd").unwrap_err(), rename(&to, "file", "odd").unwrap_err()] {
            assert_eq!(error.kind(), ErrorKind::InvalidFilename);
            assert!(error.to_string().contains(code));
        }
        to.probe().unwrap();
        assert_eq!(server.objects(), ["file=file"]);
    }
}

#[test]
fn a_move_is_undone_if_one_object_is_refused() {
    let server = server_or_return!();
    let to = filled(&TREE);
    let before = server.objects();
    for (method, key, status, code) in [
        ("PUT", "new/e", 400, "InvalidURI"),
        ("PUT", "new/c/d", 400, "KMS.DisabledException"),
        ("PUT", "new/", 403, "AccessDenied"),
        // It can be neither deleted nor overwritten.
        ("DELETE PUT", "old/e", 403, "AccessDenied"),
    ] {
        let refuse = || {
            server.hook(move |request, _| {
                let is_hit = method.contains(&request.method) && request.key == key;
                is_hit.then(|| Reply::error(status, code))
            })
        };
        refuse();
        let error = rename(&to, "old", "new").unwrap_err().to_string();
        assert!(error.contains(code) && error.contains(&key.replace("new", "old")), "{error}");
        assert_eq!(server.objects(), before);
        to.probe().and(to.sync()).unwrap();
        // The retries of a parked move do not copy the other objects again.
        refuse();
        assert!(rename(&to, "old", "new").is_err() && server.count("CopyObject") <= 2);

        server.hook(|_, _| None);
        rename(&to, "old", "new").and(rename(&to, "new", "old")).unwrap();
        assert_eq!(server.objects(), before);
    }
}

#[test]
fn a_claim_undoes_a_move_that_was_cut_short_and_cannot_be_finished() {
    let server = server_or_return!();
    let to = filled(&TREE);
    let before = server.objects();
    let answer_for_e = |status, code| {
        server.hook(move |request, _| (request.key == "new/e").then(|| Reply::error(status, code)))
    };
    answer_for_e(503, "SlowDown");
    assert!(rename(&to, "old", "new").is_err() && to.probe().is_err());
    assert!(server.objects().contains(&"new/a=old/a".into()));
    answer_for_e(400, "InvalidURI");
    claimed().probe().unwrap();
    assert_eq!(server.objects(), before);
}

#[test]
fn a_move_that_is_refused_both_ways_pauses_and_does_not_go_to_and_fro() {
    let server = server_or_return!();
    let to = filled(&TREE);
    let before = server.objects();
    server.hook(|request, _| {
        let is_hit = request.method == "PUT" && ["new/e", "old/a"].contains(&&*request.key);
        is_hit.then(|| Reply::error(403, "AccessDenied"))
    });
    assert!(rename(&to, "old", "new").is_err() && to.probe().is_err());
    server.state().requests.clear();
    let error = open().unwrap().claim(super::OWNER).unwrap_err().to_string();
    assert!(error.contains("new/a cannot be moved") && server.count("CopyObject") == 1, "{error}");
    server.hook(|_, _| None);
    claimed();
    assert_eq!(server.objects(), before);
}

#[test]
fn keys_that_minio_would_lose_are_refused() {
    let server = server_or_return!();
    server.hook(|request, bucket| {
        let mut request = request.clone();
        request.key = request.key.replace("__XLDIR__", "/");
        let was_a_file = ["was-a-file", "new/c"].contains(&&*request.key);
        Some(
            bucket.answer(&request).with("server", "MinIO").with("x-amz-delete-marker", was_a_file),
        )
    });
    let to = filled(&TREE);
    let before = server.objects();
    assert_eq!(to.look(&at(b"old__XLDIR__")).unwrap(), None);
    to.remove(&at(b"old__XLDIR__"), Kind::File).unwrap();
    let results =
        [make(&to, "old__XLDIR__"), make(&to, "was-a-file/")].map(|result| result.map(drop));
    for result in results.into_iter().chain([rename(&to, "old", "new")]) {
        assert_eq!(result.unwrap_err().kind(), ErrorKind::InvalidFilename);
    }
    assert_eq!(server.objects(), before);
}
