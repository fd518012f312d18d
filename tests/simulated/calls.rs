//! A stream's controls, codecs of other libraries, and what else a test server can simulate.

use crate::harness::*;
use coreloop::codec::TokioCodec;
use coreloop::testing::Status;
use coreloop::{Bytes, Conn, ConnId, Input, Rebalance, Result, SerialQueue, Service, signal};
use std::io::{BufRead, Write};
use tokio_util::bytes::BytesMut;
use tokio_util::codec::{Decoder, LengthDelimitedCodec};

#[test]
fn abort_with_closes_at_once_and_fail_sends_the_output_first() {
    for server in probes("threads = 1") {
        let [hung, polite] = [(); 2].map(|()| server.connect());
        hung.stop_reading();
        hung.send("fill 500000\n");
        server.on_conn(0, |conn| {
            assert!(conn.is_blocked() && conn.queued() > 0);
            conn.abort_with("keepalive");
        });
        server.on_conn(1, |conn| {
            conn.write("sorry");
            assert_eq!((conn.is_blocked(), conn.queued()), (false, 5));
            conn.fail("banned");
        });
        assert_eq!(
            server.closes(),
            [r#"Failed("keepalive")"#, r#"Failed("banned")"#]
        );
        assert_eq!(
            [hung.status(), polite.status()],
            [Status::Reset, Status::Closed]
        );
        assert_eq!(polite.read_text(), "sorry");
    }
}

#[test]
fn a_connection_can_have_its_own_max_write_buffer() {
    for server in probes("threads = 1") {
        let clients = [(); 2].map(|()| server.connect());
        server.on_conn(0, |conn| conn.set_max_write_buffer(1000));
        for (n, client) in clients.iter().enumerate() {
            client.stop_reading();
            client.send("fill 500000\n");
            server.on_conn(n, |conn| conn.write("more"));
        }
        assert_eq!(server.closes(), ["SlowConsumer"]);
        assert_eq!(
            clients.map(|client| client.status()),
            [Status::Reset, Status::Open]
        );
    }
}

/// A service without state that is one function.
struct OnData<T>(fn(&mut Conn<Self>, &mut T, &mut Input) -> Result)
where
    T: Default + Send + 'static;

impl<T: Default + Send + 'static> Service for OnData<T> {
    type Session = T;
    type Event = ();
    const REBALANCE: Rebalance<Self> = Rebalance::ON;

    fn on_open(&mut self, _: &mut Conn<Self>) -> Result<T> {
        Ok(T::default())
    }

    fn on_data(&mut self, conn: &mut Conn<Self>, session: &mut T, input: &mut Input) -> Result {
        (self.0)(conn, session, input)
    }

    fn on_arrive(&mut self, conn: &mut Conn<Self>, _: &mut T, _: ConnId) -> Result {
        write!(conn, "at {}", conn.id().worker());
        Ok(())
    }
}

#[test]
fn flush_sends_a_reply_before_the_next_frame_is_served() {
    let server = start(None, "", |_| {
        Ok(OnData(|conn, (), input| {
            let (line, queued) = (input.line(80)?, conn.queued());
            write!(conn, "{queued}");
            if line == Some(b"flush") {
                conn.flush();
            }
            Ok(())
        }))
    });
    assert_eq!(ask(&server.connect(), "a\nb\nflush\nc\nd"), "01201");
}

#[test]
fn on_data_can_be_asked_for_without_input_and_comes_before_the_end_of_input() {
    for seed in seeds() {
        let server = start(seed, "", |_| {
            Ok(OnData(|conn, left: &mut u8, input| {
                if *left == 0 {
                    *left = input.take(1).map_or(0, |count| count[0] - b'0');
                }
                if *left > 0 {
                    write!(conn, "{left}");
                    *left -= 1;
                    conn.request_on_data();
                }
                Ok(())
            }))
        });
        let client = server.connect();
        client.send("92");
        client.shutdown_write();
        assert_eq!(
            (client.read_text(), client.status()),
            ("98765432121".into(), Status::Closed)
        );
    }
}

#[test]
fn input_and_output_work_with_the_standard_traits() {
    let server = start(None, "", |_| {
        Ok(OnData(|conn, (), input| {
            let mut word = Vec::new();
            input.read_until(b' ', &mut word)?;
            Ok(conn.writer().write_all(&word.to_ascii_uppercase())?)
        }))
    });
    assert_eq!(ask(&server.connect(), "one two"), "ONE TWO\n");
}

#[test]
fn a_tokio_codec_gets_its_frames_however_they_arrive_and_keeps_to_the_limits() {
    for seed in seeds() {
        let server = start(seed, "limits.max_frame = 100", |_| {
            Ok(OnData(
                |conn, codec: &mut TokioCodec<LengthDelimitedCodec>, input| {
                    let frame = codec.decode(input)?;
                    frame.map_or(Ok(()), |frame| codec.encode(conn, Bytes::from(frame)))
                },
            ))
        });
        let [client, large, slow] = [(); 3].map(|()| server.connect());
        let frames = b"\0\0\0\x03one\0\0\0\0\0\0\0\x05three".repeat(50);
        client.send(&frames);
        assert_eq!(client.read_bytes(), frames);
        large.send([b"\0\0\x01\0".as_slice(), &[0; 200]].concat());
        slow.send(b"\0\0\0\x09half");
        server.advance(MINUTE + SECOND);
        let closes = |reason| metric(&server, "closes_total", &[("reason", reason)]);
        assert_eq!([closes("frame_too_large"), closes("frame_timeout")], [1, 1]);
        assert_eq!(client.status(), Status::Open);
    }
}

/// Each digit is that many frames, and anything else is a heartbeat.
#[derive(Default)]
struct RunLength(u8);

impl Decoder for RunLength {
    type Item = ();
    type Error = std::io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> std::io::Result<Option<()>> {
        self.0 += buffer
            .split()
            .iter()
            .map(|byte| byte.saturating_sub(b'0'))
            .sum::<u8>();
        Ok(self.0.checked_sub(1).map(|left| self.0 = left))
    }
}

#[test]
fn a_tokio_decoder_may_hold_frames_and_skip_heartbeats() {
    for seed in seeds() {
        let server = start(seed, "", |_| {
            Ok(OnData(|conn, codec: &mut TokioCodec<RunLength>, input| {
                codec.decode(input)?.inspect(|()| conn.write("x"));
                Ok(())
            }))
        });
        let client = server.connect();
        assert_eq!(
            (ask(&client, "34"), ask(&client, "")),
            ("xxxxxxx".into(), "".into())
        );
        server.advance(HOUR);
        assert_eq!(client.status(), Status::Open);
    }
}

#[test]
fn a_test_can_have_connections_rebalanced() {
    let server = start(None, "", |_| {
        Ok(OnData(|conn, (), input| {
            input.take_all();
            conn.pause();
            Ok(())
        }))
    });
    let [free, paused] = [(); 2].map(|()| server.connect());
    paused.send("pause");
    assert_eq!(server.rebalance(), 1);
    assert_eq!([free.read_text(), paused.read_text()], ["at 1", ""]);
}

#[test]
fn datagrams_pass_in_a_test_server_in_both_roles() {
    for server in probes("listen = ['udp:127.0.0.1:53']") {
        let (client, backend) = (
            server.udp_client("main"),
            server.udp_backend(([10, 9, 9, 9], 53).into()),
        );
        client.send("question");
        assert_eq!(
            [client.receive(), client.receive()],
            [Some("question".into()), None]
        );

        let peer = server.with(1, |_, worker| {
            let peer = worker.connect_udp(backend.address()).unwrap();
            worker.send_to(&peer, "one").map(|()| peer).unwrap()
        });
        assert_eq!(backend.receive().unwrap(), b"one");
        backend.send("two");
        assert_eq!(backend.receive().unwrap(), b"two");
        assert_eq!(server.call_log().datagrams[1], (1, peer));
        server.with(1, |_, worker| {
            assert!(worker.close_udp(&peer) && worker.send_to(&peer, "").is_err())
        });
    }
}

#[test]
fn a_test_server_simulates_signals_and_polls_real_descriptors() {
    for server in probes("threads = 1") {
        let (reader, mut writer) = std::io::pipe().unwrap();
        server.with(0, |_, worker| {
            worker
                .watch_signal(signal::SIGWINCH, |probe, _| probe.events.push(1))
                .unwrap();
            let read = |probe: &mut coreloop_tests::Probe,
                        _: &mut coreloop::Worker<_>,
                        pipe: &mut _,
                        _| {
                probe
                    .events
                    .push(10 + std::io::Read::read(pipe, &mut [0; 8])? as u64);
                Ok(())
            };
            worker
                .watch(reader, coreloop::Interest::READ, read)
                .unwrap();
        });
        server.signal(signal::SIGUSR1);
        server.signal(signal::SIGWINCH);
        writer.write_all(b"abc").unwrap();
        drop(writer);
        assert_eq!(server.events(0), [1, 13, 10]);
    }
}

#[test]
fn serial_jobs_and_their_continuations_keep_their_order_through_a_panic() {
    for server in probes("") {
        let queue = SerialQueue::new(0);
        server.with(0, |_, worker| {
            for n in 0..5 {
                let count = move |count: &mut u64| {
                    assert_ne!(n, 2, "one job panics");
                    *count += 1;
                    *count
                };
                worker.spawn_serial(&queue, count, |probe, _, count| {
                    probe.events.push(count.unwrap_or(0))
                });
            }
        });
        assert_eq!(server.events(0), [1, 2, 0, 3, 4]);
    }
}

#[test]
fn frames_that_a_service_holds_are_still_served_after_a_reset() {
    let served = std::rc::Rc::new(std::cell::Cell::new(0));
    struct Queue(std::rc::Rc<std::cell::Cell<usize>>);

    impl Service for Queue {
        type Session = usize;
        type Event = ();

        fn on_open(&mut self, conn: &mut Conn<Self>) -> Result<usize> {
            conn.pause();
            conn.after(SECOND / 2, |_, conn, _| {
                conn.resume();
                Ok(())
            });
            Ok(0)
        }

        fn on_data(
            &mut self,
            conn: &mut Conn<Self>,
            held: &mut usize,
            input: &mut Input,
        ) -> Result {
            *held += input.take_all().len();
            if *held > 0 {
                (*held, _) = (*held - 1, self.0.set(self.0.get() + 1));
                conn.request_on_data();
            }
            Ok(())
        }
    }

    let server = start(None, "", |_| Ok(Queue(served.clone())));
    let client = server.connect();
    client.send([0; 100]);
    client.reset();
    server.advance(SECOND);
    assert_eq!(served.get(), 100);
}
