//! The dialogue with one client: RFC 5321, with STARTTLS (RFC 3207), SIZE (RFC 1870), PIPELINING
//! (RFC 2920) and 8BITMIME (RFC 6152).

use crate::app::App;
use crate::command::Command;
use crate::data::DataDecoder;
use crate::envelope::{Envelope, Hello};
use crate::maildir::Draft;
use coreloop::task::{self, AsyncConn, ConnError, TimedOut, spawn_blocking, timeout};
use coreloop::{Input, Result};
use std::time::Duration;
use std::{io, mem};

/// The longest command. RFC 5321 asks for 512 bytes, and extensions add to that.
const MAX_LINE: usize = 1024;
/// The most recipients of one message. A client sends the message again for the others.
const MAX_RECIPIENTS: usize = 100;
/// A client is sent away after this many refusals with no delivery between them.
const MAX_ERRORS: u32 = 20;
/// A message is written to disk whenever this much of it has come.
const PIECE: usize = 64 << 10;
/// How long a client may be silent, by RFC 5321 section 4.5.3.2.7.
const READ_TIMEOUT: Duration = Duration::from_secs(5 * 60);

const OK: &str = "250 OK";
const TOO_LARGE: &str = "552 Message is too large";
const SHUTTING_DOWN: &str = "Shutting down";

pub(crate) async fn serve(mut conn: AsyncConn) -> Result {
    let mut app = App::current()?;
    let mut hello: Option<Hello> = None;
    let mut envelope: Option<Envelope> = None;
    let mut errors = 0;
    write!(conn, "220 {} ESMTP\r\n", app.hostname);

    let why = loop {
        conn.delay_drain(envelope.is_some());
        let line = match timeout(
            READ_TIMEOUT,
            conn.read_with(|_, input| Ok(take_line(input))),
        )
        .await
        {
            Ok(Ok(Some(line))) => line,
            Ok(Ok(None)) => {
                conn.write("500 Line is too long\r\n");
                break "Cannot go on";
            }
            Ok(Err(ConnError::Draining)) => break SHUTTING_DOWN,
            Ok(Err(error)) => return Err(error.into()),
            Err(TimedOut) => break "Timed out",
        };
        let reply = match (Command::parse(&line), &mut envelope) {
            (Ok(Command::Quit), _) => {
                write!(conn, "221 {} Goodbye\r\n", app.hostname);
                return Ok(());
            }
            // A client that pipelines is never between requests, so its reads don't tell of a shutdown.
            (_, None) if conn.stream(|stream| stream.is_draining())? => break SHUTTING_DOWN,
            (Ok(Command::Hello { name, is_extended }), _) => {
                app = App::current()?;
                let protocol = match (is_extended, is_encrypted(&conn)?) {
                    (false, _) => "SMTP",
                    (true, false) => "ESMTP",
                    (true, true) => "ESMTPS",
                };
                (hello, envelope) = (
                    Some(Hello {
                        name: name.into(),
                        protocol,
                    }),
                    None,
                );
                if !is_extended {
                    write!(conn, "250 {}\r\n", app.hostname);
                    continue;
                }
                write!(
                    conn,
                    "250-{}\r\n250-SIZE {}\r\n",
                    app.hostname, app.max_size
                );
                if can_start_tls(&conn)? {
                    conn.write("250-STARTTLS\r\n");
                }
                "250-8BITMIME\r\n250 PIPELINING"
            }
            (Ok(Command::StartTls), _) if can_start_tls(&conn)? => {
                conn.write("220 Ready to start TLS\r\n");
                conn.start_tls().await?;
                (hello, envelope) = (None, None);
                continue;
            }
            (Ok(Command::StartTls), _) => "502 STARTTLS is not offered",
            (Ok(Command::Mail { sender, size }), None) => {
                app = App::current()?;
                match hello.clone() {
                    None => "503 Send EHLO first",
                    Some(_) if size > app.max_size => TOO_LARGE,
                    Some(hello) => {
                        envelope = Some(Envelope {
                            hello,
                            sender: sender.into(),
                            recipients: Vec::new(),
                        });
                        OK
                    }
                }
            }
            (Ok(Command::Mail { .. }), Some(_)) => "503 A message is under way",
            (Ok(Command::Recipient(_) | Command::Data), None) => "503 Send MAIL first",
            (Ok(Command::Recipient(to)), Some(Envelope { recipients, .. })) => {
                if recipients.len() < MAX_RECIPIENTS {
                    recipients.push(to.into());
                    OK
                } else {
                    "452 Too many recipients"
                }
            }
            (Ok(Command::Data), Some(open)) if open.recipients.is_empty() => {
                "554 No valid recipients"
            }
            (Ok(Command::Data), Some(open)) => {
                conn.write("354 End the message with <CRLF>.<CRLF>\r\n");
                let reply = match receive(&mut conn, &app, open).await {
                    Err(error) if error.is::<TimedOut>() => break "Timed out",
                    reply => reply?,
                };
                if reply == OK {
                    errors = 0;
                }
                envelope = None;
                reply
            }
            (Ok(Command::Reset), _) => {
                envelope = None;
                OK
            }
            (Ok(Command::Verify), _) => "252 Cannot verify, but will accept",
            (Ok(Command::Noop), _) => OK,
            (Err(refusal), _) => refusal,
        };
        write!(conn, "{reply}\r\n");
        errors += u32::from(reply.starts_with('5'));
        if errors == MAX_ERRORS {
            break "Too many errors";
        }
    };
    write!(conn, "421 {} {why}\r\n", app.hostname);
    Ok(())
}

/// Takes a line with its ending, which `AsyncConn::line` would hide. `Some(None)` is a line that is too long.
fn take_line(input: &mut Input) -> Option<Option<Vec<u8>>> {
    match input.find(b"\n") {
        Some(end) if end < MAX_LINE => Some(input.take(end + 1).map(<[u8]>::to_vec)),
        _ => (input.peek().len() >= MAX_LINE).then_some(None),
    }
}

/// Reads a message to its end, stores it, and returns the reply.
async fn receive(conn: &mut AsyncConn, app: &App, envelope: &Envelope) -> Result<&'static str> {
    let (peer, now) = (conn.peer(), task::worker(|worker| worker.wall_clock()));
    let mut piece = envelope.headers(&peer, &app.hostname, now).into_bytes();
    let mut decoder = DataDecoder::default();
    // After a failure this is the error, and the rest of the message is read and dropped.
    let mut draft: Result<Draft> = Ok(Draft::new(&app.maildir, &app.hostname, now));

    while !decoder.is_done() {
        if let Err(error) = read_text(conn, &mut decoder, &mut piece).await {
            discard(draft).await;
            return Err(error);
        }
        conn.set_gathered(piece.len());
        if decoder.size() > app.max_size {
            piece.clear();
        } else if piece.len() >= PIECE || decoder.is_done() {
            let piece = mem::take(&mut piece);
            if let Ok(mut open) = draft {
                draft = in_pool(move || open.append(&piece).map(|()| open)).await;
            }
        }
    }
    conn.set_gathered(0);
    let size = decoder.size();
    if size > app.max_size {
        discard(draft).await;
        return Ok(TOO_LARGE);
    }
    let delivered = match draft {
        Ok(draft) => in_pool(|| draft.deliver()).await,
        Err(error) => Err(error),
    };
    match delivered {
        Ok(file) => {
            tracing::info!(%peer, sender = envelope.sender, size, file, "delivered");
            Ok(OK)
        }
        Err(error) => {
            tracing::error!(%peer, %error, maildir = ?app.maildir, "cannot store a message");
            Ok("451 Cannot store the message; try later")
        }
    }
}

/// Waits for more of a message, and adds to `piece` as much as that has room for.
async fn read_text(conn: &mut AsyncConn, decoder: &mut DataDecoder, piece: &mut Vec<u8>) -> Result {
    let read = conn.read_with(|_, input| {
        let bytes = input.peek();
        let used = decoder.decode(&bytes[..bytes.len().min(PIECE - piece.len())], piece);
        input.take(used);
        Ok((used > 0).then_some(()))
    });
    Ok(timeout(READ_TIMEOUT, read).await??)
}

async fn in_pool<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T> {
    Ok(spawn_blocking(work).await??)
}

/// Drops a draft in the blocking pool, because removing its file can block.
async fn discard(draft: Result<Draft>) {
    if let Ok(draft) = draft {
        let _ = spawn_blocking(|| drop(draft)).await;
    }
}

fn is_encrypted(conn: &AsyncConn) -> Result<bool, ConnError> {
    conn.stream(|stream| stream.tls().is_some())
}

fn can_start_tls(conn: &AsyncConn) -> Result<bool, ConnError> {
    conn.stream(|stream| stream.can_start_tls())
}
