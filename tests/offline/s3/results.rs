//! A 200 is no success until its result has arrived.

use std::io::ErrorKind;

use bricklog::mirror::{Destination, Tenancy};

use super::server::Reply;
use super::{OWNER, claimed, filled, make, open, rename, text};
use crate::conformance::{self, Sparse, at};

/// What a 200 can hold in place of its result.
fn hollow_replies() -> [Reply; 4] {
    [
        Reply::new(200, ""),
        Reply::new(200, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n   "),
        Reply::new(200, "<CopyObjectResult><ETag>\"tag\"</ETag><LastMod"),
        Reply::error(200, "InternalError"),
    ]
}

fn in_two_parts() -> Sparse {
    Sparse::random(9 << 20, &[(0, 10), (8 << 20, 10)])
}

#[test]
fn a_rename_loses_nothing_to_a_reply_with_no_result() {
    let server = server_or_return!();
    let to = filled(&["old"]);
    for (action, pretended_bytes) in [
        ("HeadObject", 0),
        ("CopyObject", 0),
        ("CreateMultipartUpload", 200 << 20),
        ("UploadPartCopy", 200 << 20),
        ("CompleteMultipartUpload", 200 << 20),
    ] {
        for reply in hollow_replies() {
            server.state().bucket.objects.get_mut("old").unwrap().pretended_bytes = pretended_bytes;
            server.fail(action, 1, reply);
            rename(&to, "old", "new").unwrap();
            assert_eq!(server.objects(), ["new=old"], "{action}");
            assert!(server.count(action) > 1);
            rename(&to, "new", "old").unwrap();
        }
    }
}

#[test]
fn a_copy_that_never_gives_a_result_fails_and_keeps_the_old_key() {
    let server = server_or_return!();
    let to = filled(&["old"]);
    server.fail("CopyObject", usize::MAX, Reply::new(200, " "));
    assert!(rename(&to, "old", "new").unwrap_err().to_string().contains("lacks the result"));
    assert_eq!(server.objects(), ["old=old"]);
}

#[test]
fn an_upload_or_a_removal_with_no_result_is_sent_again() {
    let server = server_or_return!();
    let (to, large) = (claimed(), in_two_parts());
    for action in ["PutObject", "UploadPart", "CompleteMultipartUpload"] {
        let body = if action == "PutObject" { text(b"small") } else { large.body() };
        server.fail(action, 1, Reply::new(200, ""));
        let stamp = conformance::make(&to, b"file", 0o100644, &body).unwrap();
        assert!(to.holds(&at(b"file"), stamp, &body).unwrap(), "{action}");
        server.fail("DeleteObject", 1, Reply::error(200, "InternalError"));
        to.remove(&at(b"file"), bricklog::mirror::Kind::File).unwrap();
        assert!(server.objects().is_empty());
    }
}

#[test]
fn an_upload_whose_last_reply_was_lost_counts_only_if_the_object_is_there() {
    let server = server_or_return!();
    let (to, large) = (claimed(), in_two_parts());
    server.hook(|request, bucket| {
        let is_joined = request.action() == "CompleteMultipartUpload" && !bucket.uploads.is_empty();
        is_joined
            .then(|| Reply { body: Vec::new(), ..bucket.answer(request) }.with("content-length", 9))
    });
    conformance::make(&to, b"joined", 0o100644, &large.body()).unwrap();

    make(&to, "source").unwrap();
    make(&to, "target").unwrap();
    server.state().bucket.objects.get_mut("source").unwrap().pretended_bytes = 200 << 20;
    server.fail("CompleteMultipartUpload", 1, Reply::error(404, "NoSuchUpload"));
    assert!(rename(&to, "source", "target").is_err());
    assert!(server.state().bucket.objects.contains_key("source"));
}

#[test]
fn a_listing_is_whole_or_is_asked_for_again() {
    let server = server_or_return!();
    let to = filled(&["a", "b", "c"]);
    let space = "xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\"";
    let cut = format!("<ListBucketResult {space}><Contents><Key>a</Key></Contents>");
    for reply in hollow_replies().into_iter().chain([Reply::new(200, cut)]) {
        server.fail("ListObjects", 1, reply);
        assert_eq!(to.list(&at(b"")).unwrap(), [b"a", b"b", b"c"]);
    }
    let token = "<IsTruncated>true</IsTruncated><NextContinuationToken>t</NextContinuationToken>";
    let endless = format!("<ListBucketResult {space}>{token}</ListBucketResult>");
    server.fail("ListObjects", 50, Reply::new(200, endless));
    assert_eq!(to.list(&at(b"")).unwrap_err().kind(), ErrorKind::NotConnected);
}

#[test]
fn a_download_with_no_result_is_not_taken_for_the_content() {
    let server = server_or_return!();
    let to = claimed();
    let stamp = make(&to, "file").unwrap();
    let cut = Reply::new(200, "fi").with("etag", "tag").with("content-length", 4);
    let stray_404 = Reply::new(404, "<html>no route</html>");
    for reply in hollow_replies().into_iter().chain([cut, stray_404]) {
        server.fail("GetObject", 1, reply.clone());
        assert!(to.holds(&at(b"file"), stamp, &text(b"file")).unwrap());
        server.fail("GetObject", 1, reply);
        assert_eq!(open().unwrap().tenancy().unwrap(), Tenancy::Mirror(OWNER));
    }
}

#[test]
fn a_move_leaves_no_object_behind_for_a_404_that_is_not_from_s3() {
    let server = server_or_return!();
    let to = filled(&["old/", "old/file"]);
    server.hook(|request, _| {
        (request.method == "HEAD" && request.key == "old/file").then(|| Reply::new(404, ""))
    });
    rename(&to, "old", "new").unwrap();
    assert_eq!(server.objects(), ["new/=", "new/file=old/file"]);
}
