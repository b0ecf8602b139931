//! A far end whose heartbeat goes on while a call hangs.

use std::io;

use super::Link;
use super::serve::serve_with;
use super::wire::messages::Request;
use crate::backends::deadline::Deadline;

#[test]
fn a_call_that_is_never_answered_ends_the_link_and_the_next_gets_longer() {
    static DEADLINE: Deadline = Deadline::new(3);
    let [(requests, to_far), (from_far, replies)] = [(); 2].map(|()| io::pipe().unwrap());
    let (_release, released) = crossbeam_channel::bounded::<()>(0);
    let hang = move |_| Err(io::Error::other(released.recv().unwrap_err()));
    std::thread::spawn(move || serve_with(requests, replies, hang));
    let link = Link::over("far", None, (to_far, from_far, io::empty()), None).unwrap();
    let link = link.with_deadline(&DEADLINE);
    for _ in 0..2 {
        let error = link.call::<()>(&Request::OpenBricks("data".into())).unwrap_err();
        assert_eq!(error.to_string(), "far: it is connected, but has not answered a call for 3 s");
        assert_eq!(DEADLINE.seconds(), 6);
    }
}
