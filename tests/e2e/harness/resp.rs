//! Redis's protocol, as a client speaks it.

use super::{Client, Process, Program};
use std::io::{BufRead, Read};

pub(crate) fn store(workers: usize) -> Process {
    Program::new(env!("CARGO_BIN_EXE_tested-kv")).serve(&format!(
        "threads = {workers}\npin = false\ndispatch = 'round-robin'"
    ))
}

/// An array of bulk strings.
pub(crate) fn request(args: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut bytes = format!("*{}\r\n", args.len()).into_bytes();
    for arg in args.iter().map(AsRef::as_ref) {
        bytes.extend([format!("${}\r\n", arg.len()).as_bytes(), arg, b"\r\n"].concat());
    }
    bytes
}

/// The next reply, such as `+OK`, `"text"`, `$-1` or `[:1 :2]`. `None` at the end of the stream.
pub(crate) fn reply(from: &mut impl BufRead) -> Option<String> {
    let mut line = Vec::new();
    if from.read_until(b'\n', &mut line).unwrap() == 0 {
        return None;
    }
    let line = line
        .strip_suffix(b"\r\n")
        .unwrap()
        .escape_ascii()
        .to_string();
    Some(match (&line[..1], line[1..].parse::<usize>()) {
        ("$" | "=", Ok(len)) => {
            let mut string = Vec::new();
            from.take(len as u64 + 2).read_to_end(&mut string).unwrap();
            format!(
                "\"{}\"",
                string.strip_suffix(b"\r\n").unwrap().escape_ascii()
            )
        }
        ("*", Ok(len)) => format!(
            "[{}]",
            Vec::from_iter((0..len).map(|_| reply(from).unwrap())).join(" ")
        ),
        // A push and a map of RESP3 keep their first character, as in `>[...]`.
        (kind @ (">" | "%"), Ok(len)) => {
            let items = 0..if kind == "%" { 2 * len } else { len };
            let items = Vec::from_iter(items.map(|_| reply(from).unwrap()));
            format!("{kind}[{}]", items.join(" "))
        }
        _ => line.replace("\\'", "'"),
    })
}

impl Client {
    pub(crate) fn reply(&mut self) -> String {
        reply(self.reader()).expect("the stream ended")
    }

    pub(crate) fn call(&mut self, inline: &str) -> String {
        self.say(inline);
        self.reply()
    }
}
