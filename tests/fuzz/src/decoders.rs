//! What is decoded before, or outside, a job.

use std::io::Write;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::LazyLock;
use std::time::Duration;

use prost::Message;
use weft_proto::Node;
use weft_proto::control::attach::{Request, Response};
use weft_proto::control::peer::Envelope;
use weft_proto::control::ticket::Ticket;
use weftd::doctor::ProbeNode;
use weftd::engine::Driver;
use weftd::fabric::tcp::Tcp;
use weftd::fabric::verbs::Greeting;
use weftd::peer::Handshake;
use weftd::settings::ClusterKey;
use weftd::text::printable;

/// Tickets, and users' text on its way into a log.
pub fn ticket(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    if let Ok(ticket) = text.parse::<Ticket>() {
        assert!(ticket.to_string().parse::<Ticket>().is_ok_and(|again| again == ticket));
    }
    assert!(!printable(&text, 64).contains(char::is_control));
}

/// Attach messages, and those between daemons, of which none may pass for a proof of the key.
pub fn messages(mut input: &[u8]) {
    fn survives<M: Message + Default + PartialEq>(input: &[u8]) {
        if let Ok(message) = M::decode(input) {
            assert!(M::decode(&message.encode_to_vec()[..]).is_ok_and(|again| again == message));
        }
    }
    survives::<Request>(input);
    survives::<Response>(input);
    survives::<Envelope>(input);
    let (first, second) = input.split_at(input.len() / 2);
    if let (Some(local), Some(remote)) = (Greeting::parse(first), Greeting::parse(second)) {
        let reachable = [local.destination(&remote).is_ok(), remote.destination(&local).is_ok()];
        assert_eq!(reachable[0], reachable[1], "{local} and {remote}");
    }

    let key = ClusterKey::new(b"the key that the input lacks").unwrap();
    let mut sides = [Handshake::accept(), Handshake::dial().unwrap().0];
    while let Ok(Envelope { message: Some(say) }) = Envelope::decode_length_delimited(&mut input) {
        for side in &mut sides {
            drop(side.handle(&key, say.clone()));
            assert!(!side.is_proved());
        }
    }
}

/// The bytes of a TCP link, which end in a fault when the link closes, if not before.
pub fn stream(input: &[u8]) {
    static LISTENER: LazyLock<TcpListener> =
        LazyLock::new(|| TcpListener::bind("127.0.0.1:0").unwrap());
    let mut end = ProbeNode::new(&Tcp::new(Driver::Mio), Driver::Mio, (Node(0), 2), 4096).unwrap();
    end.timeout = Duration::from_secs(100);
    // The far end closes first, so the connections that linger all have the listener's one port.
    let near = TcpStream::connect(LISTENER.local_addr().unwrap()).unwrap();
    let (mut far, _) = LISTENER.accept().unwrap();
    far.write_all(input).unwrap();
    far.shutdown(Shutdown::Write).unwrap();
    end.start(end.link().unwrap(), near).unwrap();
    assert!(end.await_fault().is_some());
}
