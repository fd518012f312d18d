//! The commands that touch no data, most of which clients send when they connect.

use crate::command::{excerpt, wrong_arity};
use crate::reply::{Failure, Out, Outcome, Protocol};
use crate::request::{self, Arg};
use crate::{Client, Kv, pubsub, strings};
use coreloop::Conn;

/// The release of Redis whose replies these are.
const VERSION: &str = "7.0.0";
/// The longest name of a client, which the server keeps for as long as the connection lasts.
const MAX_NAME: usize = 1024;
const SETTINGS: [(&str, &str); 3] = [("save", ""), ("appendonly", "no"), ("databases", "1")];

pub(crate) fn ping(_: &mut Conn<Kv>, client: &mut Client, args: &[Arg], out: &mut Out) -> Outcome {
    match &args[1..] {
        [_, _, ..] => return Err(wrong_arity("ping")),
        text if client.is_restricted() => {
            out.array(2);
            out.string("pong");
            out.string(text.concat());
        }
        [text] => out.string(text),
        [] => out.raw("+PONG\r\n"),
    }
    Ok(())
}

pub(crate) fn echo(_: &mut Conn<Kv>, _: &mut Client, args: &[Arg], out: &mut Out) -> Outcome {
    out.string(&args[1]);
    Ok(())
}

pub(crate) fn quit(conn: &mut Conn<Kv>, _: &mut Client, _: &[Arg], _: &mut Out) -> Outcome {
    conn.write("+OK\r\n");
    conn.close();
    Ok(())
}

/// Closes a connection that speaks HTTP. A web page could otherwise make a browser send commands,
/// in the body of a request.
pub(crate) fn refuse_http(conn: &mut Conn<Kv>, _: &mut Client, _: &[Arg], _: &mut Out) -> Outcome {
    conn.close();
    Ok(())
}

/// Chooses the protocol, and describes the server.
pub(crate) fn hello(
    conn: &mut Conn<Kv>,
    client: &mut Client,
    args: &[Arg],
    out: &mut Out,
) -> Outcome {
    let protocol = match args.get(1).map(|version| request::integer(version)) {
        None => client.protocol,
        Some(Some(2)) => Protocol::Resp2,
        Some(Some(3)) => Protocol::Resp3,
        Some(Some(_)) => {
            out.raw("-NOPROTO unsupported protocol version\r\n");
            return Ok(());
        }
        Some(None) => return Err("Protocol version is not an integer or out of range".into()),
    };
    match args.get(2..).unwrap_or_default() {
        [] => {}
        [option, name] if option.eq_ignore_ascii_case(b"setname") => rename(client, name)?,
        [option, ..] => {
            return Err([
                b"Syntax error in HELLO option '",
                excerpt(option, 128),
                b"'",
            ]
            .concat()
            .into());
        }
    }
    pubsub::change_protocol(conn, client.protocol, protocol).unwrap_or_else(|why| conn.fail(why));
    (client.protocol, out.protocol) = (protocol, protocol);
    out.map(7);
    ["server", "redis", "version", VERSION, "proto"]
        .iter()
        .for_each(|word| out.string(word));
    out.integer(protocol as u8);
    out.string("id");
    out.integer(client.id);
    ["mode", "standalone", "role", "master", "modules"]
        .iter()
        .for_each(|word| out.string(word));
    out.array(0);
    Ok(())
}

pub(crate) fn select(_: &mut Conn<Kv>, _: &mut Client, args: &[Arg], out: &mut Out) -> Outcome {
    let index = i32::try_from(strings::integer(&args[1])?)
        .map_err(|_| "value is out of range, value must between -2147483648 and 2147483647")?;
    if index != 0 {
        return Err("DB index is out of range".into());
    }
    out.ok();
    Ok(())
}

pub(crate) fn client(
    _: &mut Conn<Kv>,
    client: &mut Client,
    args: &[Arg],
    out: &mut Out,
) -> Outcome {
    match (&args[1].to_ascii_lowercase()[..], &args[2..]) {
        (b"id", []) => out.integer(client.id),
        (b"getname", []) => out.string_or_nil(Some(&client.name).filter(|name| !name.is_empty())),
        (b"setname", [name]) => rename(client, name).map(|()| out.ok())?,
        (b"setinfo", [_, _]) => out.ok(),
        (known @ (b"id" | b"getname" | b"setname" | b"setinfo"), _) => {
            return Err(wrong_arity(&format!("client|{}", known.escape_ascii())));
        }
        _ => return Err(unknown_subcommand(args)),
    }
    Ok(())
}

pub(crate) fn config(_: &mut Conn<Kv>, _: &mut Client, args: &[Arg], out: &mut Out) -> Outcome {
    if !args[1].eq_ignore_ascii_case(b"get") {
        return Err(unknown_subcommand(args));
    }
    if args.len() == 2 {
        return Err(wrong_arity("config|get"));
    }
    // Redis spells a name as the client did.
    let if_asked = |(name, value): (&'static str, &'static str)| {
        let asked = args[2..].iter().find_map(|arg| match &arg[..] {
            b"*" => Some(name.as_bytes()),
            arg => arg.eq_ignore_ascii_case(name.as_bytes()).then_some(arg),
        })?;
        Some([asked, value.as_bytes()])
    };
    let words: Vec<_> = SETTINGS
        .into_iter()
        .filter_map(if_asked)
        .flatten()
        .collect();
    out.map(words.len() / 2);
    words.iter().for_each(|word| out.string(word));
    Ok(())
}

/// `redis-cli` asks for the commands' documentation, and works with an empty list.
pub(crate) fn command(_: &mut Conn<Kv>, _: &mut Client, _: &[Arg], out: &mut Out) -> Outcome {
    out.array(0);
    Ok(())
}

pub(crate) fn info(_: &mut Conn<Kv>, _: &mut Client, _: &[Arg], out: &mut Out) -> Outcome {
    out.verbatim(&format!("# Server\r\nredis_version:{VERSION}\r\nredis_mode:standalone\r\nloading:0\r\nrole:master\r\n"));
    Ok(())
}

fn rename(client: &mut Client, name: &[u8]) -> Outcome {
    if !name.iter().all(u8::is_ascii_graphic) {
        return Err("Client names cannot contain spaces, newlines or special characters.".into());
    }
    if name.len() > MAX_NAME {
        return Err(format!("Client names cannot be longer than {MAX_NAME} bytes.").into());
    }
    client.name = name.to_vec();
    Ok(())
}

fn unknown_subcommand(args: &[Arg]) -> Failure {
    [
        b"unknown subcommand '",
        excerpt(&args[1], 128),
        b"'. Try ",
        &args[0].to_ascii_uppercase(),
        b" HELP.",
    ]
    .concat()
    .into()
}
