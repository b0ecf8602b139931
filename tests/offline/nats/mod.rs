//! The NATS outlet against a model server. `tests/gluster` tries it against real ones.

mod server;

use std::io::{self, ErrorKind};
use std::ops::RangeInclusive;

use bricklog::backends::{NatsSubject, Target};
use bricklog::events::{Event, Outlet, Receipt, Resumed};
use server::{Message, Server, Stream};

fn replicated() -> Stream {
    Stream { is_replicated: true, ..Stream::default() }
}

fn id(number: u32) -> String {
    format!("series-{number}")
}

fn json(number: u32) -> Vec<u8> {
    format!("{{\"id\":\"{}\"}}", id(number)).into_bytes()
}

fn outlet(server: &Server) -> NatsSubject {
    let address = format!("nats://127.0.0.1:{}/events", server.port);
    let Ok(Target::Nats(subject)) = Target::parse(address.as_ref()) else { panic!("{address}") };
    NatsSubject::new(&subject).unwrap()
}

fn publish_on(outlet: &NatsSubject, numbers: RangeInclusive<u32>) -> io::Result<Receipt> {
    let texts: Vec<_> = numbers.map(|number| (id(number), json(number))).collect();
    outlet.publish(&texts.iter().map(|(id, json)| Event::new(id, json)).collect::<Vec<_>>())
}

/// As a worker that has just started.
fn publish(server: &Server, numbers: RangeInclusive<u32>) -> io::Result<Receipt> {
    let outlet = outlet(server);
    outlet.resume(None)?;
    publish_on(&outlet, numbers)
}

fn resume(server: &Server, receipt: Receipt) -> Resumed {
    outlet(server).resume(Some(receipt)).unwrap()
}

/// Each is there once, and in order.
#[track_caller]
fn assert_holds(server: &Server, numbers: RangeInclusive<u32>) {
    let stream = server.stream();
    let ours = stream.messages.iter().filter(|it| it.id.is_some());
    let text = |payload: &[u8]| String::from_utf8_lossy(payload).into_owned();
    let expected: Vec<_> = numbers.map(|number| text(&json(number))).collect();
    assert_eq!(ours.map(|it| text(&it.payload)).collect::<Vec<_>>(), expected);
}

#[test]
fn events_come_once_and_in_order_beside_another_publisher() {
    for (is_replicated, is_current, allows_atomic) in
        [(false, false, false), (true, false, false), (true, true, false), (true, true, true)]
    {
        let stream = Stream { is_replicated, is_current, allows_atomic, ..Stream::default() };
        let server = Server::start(Stream { is_shared: true, ..stream });
        publish(&server, 1..=30).unwrap();
        // A worker that was killed publishes its last events again.
        publish(&server, 20..=50).unwrap();
        assert_holds(&server, 1..=50);
        let stream = server.stream();
        assert!(stream.messages.iter().filter_map(|it| it.id.clone()).eq((1..=50).map(id)));
    }
}

/// One broken chain stops a replicated stream of nats-server 2.15.
#[test]
fn events_are_not_chained_once_a_stream_has_replicas() {
    let server = Server::start(Stream::default());
    let outlet = outlet(&server);
    outlet.resume(None).unwrap();
    publish_on(&outlet, 1..=10).unwrap();
    assert_eq!(server.stream().chained, 9);
    server.stream().is_replicated = true;
    publish_on(&outlet, 11..=20).unwrap();
    assert_eq!(server.stream().chained, 9);
    assert_holds(&server, 1..=20);
}

#[test]
fn a_stream_that_allows_it_takes_a_thousand_events_at_once() {
    let server = Server::start(Stream { is_current: true, allows_atomic: true, ..replicated() });
    assert_eq!(publish(&server, 1..=2001).unwrap().position, 2001);
    assert_eq!(server.stream().requests, 3);
    assert_holds(&server, 1..=2001);
}

#[test]
fn a_refused_event_is_neither_overtaken_nor_taken_for_a_duplicate() {
    for (is_replicated, is_current) in [(false, false), (true, false), (true, true)] {
        let stream = Stream { is_replicated, is_current, ..Stream::default() };
        let server = Server::start(Stream { refuses: Some(json(4)), ..stream });
        let error = publish(&server, 1..=9).unwrap_err();
        assert!(error.to_string().contains("maximum messages exceeded"), "{error}");
        assert_holds(&server, 1..=3);
        for _ in 0..2 {
            publish(&server, 1..=9).unwrap();
            assert_holds(&server, 1..=9);
        }
    }
}

#[test]
fn an_event_that_is_still_on_its_way_is_not_stored_twice() {
    for is_current in [false, true] {
        let on_its_way = Some(Message { id: Some(id(1)), payload: json(1) });
        let stream = Stream { is_current, on_its_way, blocked: [id(1)].into(), ..replicated() };
        let server = Server::start(stream);
        publish(&server, 1..=3).unwrap();
        assert_holds(&server, 1..=3);
    }
}

/// The earlier try would be stored too, once the quorum is back.
#[test]
fn no_spare_id_is_used_without_a_quorum() {
    let server =
        Server::start(Stream { lacks_quorum: true, blocked: [id(1)].into(), ..replicated() });
    assert_eq!(publish(&server, 1..=3).unwrap_err().kind(), ErrorKind::NotConnected);
    assert!(server.stream().messages.is_empty());
}

#[test]
fn a_new_leader_that_lags_is_no_gap() {
    let server = Server::start(replicated());
    let receipt = publish(&server, 1..=5).unwrap();
    server.stream().leader_lag = 2;
    assert_eq!(resume(&server, receipt), Resumed::new(receipt, false));
}

#[test]
fn a_replica_that_lags_is_an_outage_and_no_gap() {
    let server = Server::start(replicated());
    let receipt = publish(&server, 1..=5).unwrap();
    server.stream().replica_lag = 2;
    assert_eq!(outlet(&server).resume(Some(receipt)).unwrap_err().kind(), ErrorKind::NotConnected);
}

/// Any other kind of error would keep a worker from starting.
#[test]
fn an_election_is_an_outage() {
    let server = Server::start(Stream { is_electing: true, ..replicated() });
    assert_eq!(outlet(&server).resume(None).unwrap_err().kind(), ErrorKind::NotConnected);
}

#[test]
fn another_time_of_creation_is_no_gap_while_the_last_event_is_there() {
    let server = Server::start(Stream::default());
    let receipt = publish(&server, 1..=5).unwrap();
    server.stream().created += 1;
    assert!(!resume(&server, receipt).has_lost);
}

#[test]
fn the_loss_of_other_publishers_messages_is_no_gap() {
    for ours in [0, 5] {
        let server = Server::start(Stream::default());
        let receipt = publish(&server, 1..=ours).unwrap();
        server.stream().add_foreign_message();
        let receipt = resume(&server, receipt).receipt;
        server.stream().messages.pop();
        assert!(!resume(&server, receipt).has_lost, "{ours}");
    }
}

#[test]
fn a_stream_that_is_made_anew_before_the_first_event_is_no_gap() {
    let server = Server::start(Stream::default());
    let receipt = outlet(&server).resume(None).unwrap().receipt;
    server.stream().created += 1;
    assert!(!resume(&server, receipt).has_lost);
}

#[test]
fn a_lost_event_is_one_gap_even_where_other_messages_have_taken_its_place() {
    for (is_replicated, foreign) in [(false, 0), (false, 3), (true, 3)] {
        let server = Server::start(Stream { is_replicated, ..Stream::default() });
        let receipt = publish(&server, 1..=5).unwrap();
        server.stream().messages.pop();
        (0..foreign).for_each(|_| server.stream().add_foreign_message());
        let resumed = resume(&server, receipt);
        assert!(resumed.has_lost, "{is_replicated} {foreign}");
        assert!(!resume(&server, resumed.receipt).has_lost);
    }
}

#[test]
fn new_events_do_not_cover_up_a_loss() {
    let server = Server::start(Stream::default());
    let outlet = outlet(&server);
    outlet.resume(None).unwrap();
    publish_on(&outlet, 1..=5).unwrap();
    server.stream().messages.pop();
    let error = publish_on(&outlet, 6..=9).unwrap_err();
    assert!(error.to_string().contains("has been replaced"), "{error}");
}

#[test]
fn a_consumed_stream_is_judged_by_its_time_of_creation() {
    let server = Server::start(Stream { is_consumed: true, ..Stream::default() });
    let receipt = publish(&server, 1..=5).unwrap();
    assert!(!resume(&server, receipt).has_lost);
    server.stream().created += 1;
    assert!(resume(&server, receipt).has_lost);
}

/// Such a receipt holds the stream's last sequence number, and its time of creation.
#[test]
fn a_receipt_of_the_first_release_is_understood() {
    let server = Server::start(Stream::default());
    publish(&server, 1..=5).unwrap();
    let check = 1_767_225_600;
    for (receipt, has_lost) in [
        (Receipt { position: 5, check }, false),
        (Receipt { position: 6, check }, true),
        (Receipt { position: 5, check: check - 1 }, true),
    ] {
        assert_eq!(resume(&server, receipt).has_lost, has_lost, "{receipt:?}");
    }
}
