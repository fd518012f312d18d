//! `coreloop-kv` and a real Redis get the same bytes, and must give the same replies.

use crate::harness::resp::{reply, request, store};
use crate::harness::*;
use fastrand::Rng;
use std::io::{BufReader, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::{env, iter, thread};

const KEYS: &[&str] = &["a", "b", "c", "d", "e", "f", "", "two words", "\r\n", "é\0"];
/// As lifetimes these are over at once or last for days, so that no reply depends on timing.
#[rustfmt::skip]
const NUMBERS: &[&str] = &[
    "0", "-1", "-7", "1000000000", "5000000000", "-0", "+1", "01", " 1", "1 ", "1.5", "", "x", "-",
    "9223372036854775807", "-9223372036854775808", "9223372036854775808", "9223372036854776",
];
const TEXTS: &[&str] = &[
    "1",
    "41",
    "text",
    "it's",
    "\"",
    "\\",
    "\t\x07",
    "a\r\nb\n",
    "\0",
    "9223372036854775806",
];
/// In a form, `K` is a key, `N` a number, `T` a text, `O` an option, and `L` a long word.
#[rustfmt::skip]
const FORMS: &[&str] = &[
    "get K", "get K", "set K T", "set K T", "set K N", "set K L", "set K T O", "set K T O O", "set K T ex N",
    "set K T px N O", "set K T O ex N", "set K T ex N px N", "set K T px N px N", "del K", "del K K K",
    "exists K K K", "incr K", "decr K", "incrby K N", "mget K K K K", "mset K T", "mset K T K N K T",
    "expire K N", "pexpire K N", "ttl K", "pttl K", "dbsize", "ping", "ping T", "echo T", "publish K T",
    "decrby K N", "setex K N T", "psetex K N T", "setnx K T",
    "nonsense T L T", "L K", "T",
];
#[rustfmt::skip]
const RARE_FORMS: &[&str] = &[
    "flushall", "flushall async", "flushall T", "select N", "client getname", "client setname T", "client T",
    "config get appendonly", "config get nothing", "config T", "hello N", "expire K N T", "unsubscribe",
];

struct Pair {
    redis: Process,
    kv: Process,
}

impl Pair {
    fn start(workers: usize) -> Option<Self> {
        let options = [
            "--port",
            "0",
            "--unixsocket",
            "socket",
            "--save",
            "",
            "--databases",
            "1",
        ];
        Some(Self {
            redis: external_program("redis-server")?.args(&options).spawn(),
            kv: store(workers),
        })
    }

    /// Sends the commands on a new connection to each, in random pieces to the store.
    fn compare(&self, commands: &[Vec<u8>], rng: &mut Rng) {
        let bytes = commands.concat();
        let mut redis = wait_for("Redis", || {
            UnixStream::connect(self.redis.path("socket")).ok()
        });
        redis.set_read_timeout(Some(TIMEOUT)).unwrap();
        // Redis drops its unsent replies at the end of input, so it is asked to close instead.
        redis
            .write_all(&[&bytes[..], b"quit\r\n"].concat())
            .unwrap();
        let mut client = self.kv.connect();
        let (mut rest, most) = (&bytes[..], [3, 50, 5000][rng.usize(..3)]);
        // On a busy machine each yield costs a time slice, so only some pieces get one.
        let mut yields = 0..50;
        while !rest.is_empty() {
            client.send(
                rest.split_off(..rng.usize(1..=most).min(rest.len()))
                    .unwrap(),
            );
            if yields.next().is_some() {
                thread::yield_now();
            }
        }
        client.say("quit");
        client.socket().shutdown(Shutdown::Write).unwrap();
        let mut redis = BufReader::new(redis);
        for n in 0.. {
            let (ours, theirs) = (reply(client.reader()), reply(&mut redis));
            let command = commands
                .get(n)
                .map(|bytes| bytes.escape_ascii().to_string())
                .unwrap_or_default();
            assert!(
                agree(&command, &ours, &theirs),
                "reply {n}, near {command:.300}\n ours: {ours:?}\nRedis: {theirs:?}"
            );
            if ours.is_none() {
                break;
            }
        }
    }
}

/// The time that a key has left may differ by as long as a test can take.
fn agree(command: &str, ours: &Option<String>, theirs: &Option<String>) -> bool {
    let time = |reply: &Option<String>| reply.as_ref()?.strip_prefix(':')?.parse::<u64>().ok();
    let is_close = time(ours)
        .zip(time(theirs))
        .is_some_and(|(a, b)| a.abs_diff(b) < 100_000);
    // The reply to `HELLO` goes on with the server's version and the client's id.
    let greeting =
        |reply: &Option<String>| Some(reply.as_ref()?.split_once("\"version\"")?.0.to_owned());
    let is_same_greeting = greeting(ours).is_some() && greeting(ours) == greeting(theirs);
    ours == theirs || is_same_greeting || is_close && command.to_lowercase().contains("ttl")
}

fn command(rng: &mut Rng) -> Vec<u8> {
    let forms = if rng.u8(..10) == 0 { RARE_FORMS } else { FORMS };
    let mut form = Vec::from_iter(rng.choice(forms).unwrap().split(' '));
    match rng.u8(..20) {
        0 if form.len() > 1 && form[0] != "hello" => _ = form.pop(),
        1 if form[0] != "unsubscribe" => form.push("K"),
        _ => {}
    }
    let args = Vec::from_iter(form.into_iter().map(|word| {
        match word {
            "K" => rng.choice(KEYS).unwrap().to_string(),
            "N" => rng.choice(NUMBERS).unwrap().to_string(),
            "T" => rng.choice(TEXTS).unwrap().to_string(),
            "O" => rng
                .choice(["nx", "XX", "Nx", "xx", "ex", "other"])
                .unwrap()
                .into(),
            "L" => "long".repeat(rng.usize(20..50)),
            word if rng.bool() => word.to_uppercase(),
            word => word.into(),
        }
    }));
    if rng.u8(..3) > 0 {
        return request(&args);
    }
    let words = Vec::from_iter(args.iter().map(|arg| quote(arg, rng)));
    (words.join(rng.choice([" ", "  ", "\t"]).unwrap())
        + rng.choice(["\n", "\r\n", " \r\n"]).unwrap())
    .into()
}

fn quote(arg: &str, rng: &mut Rng) -> String {
    match rng.u8(..4) {
        0 | 1 if !arg.is_empty() && arg.bytes().all(|byte| byte.is_ascii_alphanumeric()) => {
            arg.into()
        }
        2 if !arg.contains(['\n', '\0', '\\']) => format!("'{}'", arg.replace('\'', "\\'")),
        _ => format!("\"{}\"", arg.as_bytes().escape_ascii()),
    }
}

/// `TESTS_SEED` chooses other sequences.
fn random_pipelines(workers: usize) {
    let Some(pair) = Pair::start(workers) else {
        return;
    };
    let seed = env::var("TESTS_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut rng = Rng::with_seed(seed * 10 + workers as u64);
    for _ in 0..60 {
        let count = rng.usize(1..300);
        let hello = rng.bool().then(|| request(&["hello", "3"]));
        let random = iter::repeat_with(|| command(&mut rng)).take(count);
        let commands = Vec::from_iter(hello.into_iter().chain(random));
        pair.compare(&commands, &mut rng);
    }
}

#[test]
fn random_pipelines_get_the_same_replies_from_one_worker() {
    random_pipelines(1);
}

#[test]
fn random_pipelines_get_the_same_replies_from_three_workers() {
    random_pipelines(3);
}

/// Each script has a connection of its own, and follows commands that run on other workers.
fn compare_scripts(scripts: &[&[u8]]) {
    let Some(pair) = Pair::start(3) else { return };
    for script in scripts {
        pair.compare(
            &[[b"incr a\nincr b\nincr c\n", *script].concat()],
            &mut Rng::with_seed(1),
        );
    }
}

#[test]
fn odd_requests_are_read_as_redis_reads_them() {
    compare_scripts(&[
        b"\n\r\n  \n*0\r\n*-1\r\n*-5\r\nping\n",
        b"echo a\"b c\"\necho a'b'\necho \"\\x4g\\q\\x41\\b\"\necho '\\n\\\\ '\necho \"\"\n",
        b"\x0becho \x0c\x0ba\x0bb\necho 'a'\x0b\necho\ra\necho \xff\n",
        b"$4\r\nping\r\n",
        b"*1\r\n$4\r\npingXY",
    ]);
}

#[test]
fn protocol_errors_get_redis_reply_and_a_close() {
    compare_scripts(&[
        b"*x\r\n",
        b"*\r\n",
        b"*01\r\n",
        b"*2147483648\r\n",
        b"*1\r\n:1\r\n",
        b"*1\r\n\r\n",
        b"*1\r\n$-1\r\n",
        b"*1\r\n$x\r\n",
        b"*1\r\n$\r\n",
        b"*2\r\n$3\r\nget\r\n$9999999999\r\n",
        b"echo \"a\n",
        b"echo 'a\n",
        b"echo \"a\"b\n",
        b"echo \"a\\\n",
    ]);
}

#[test]
fn a_subscriber_may_do_what_redis_lets_it() {
    compare_scripts(&[
        b"subscribe a b a\nget a\nget\nnonsense\nping\nping x\nping x y\necho x\npublish a x\nunsubscribe c a\nunsubscribe\nget a\n",
        b"hello 3\nsubscribe a b\nget a\nget z\nping\nping x\npunsubscribe\nunsubscribe a\nunsubscribe\nunsubscribe\n",
        b"unsubscribe\nunsubscribe a\nsubscribe\npunsubscribe\npunsubscribe a b\nsubscribe a\npunsubscribe\n",
    ]);
}

#[test]
fn an_expiry_is_changed_only_as_its_options_allow() {
    compare_scripts(&[
        b"set k 1\nexpire k 9000 xx\nexpire k 9000 gt\nexpire k 9000 LT\nexpire k 9999 nx\nexpire k 8000 gt\nexpire k 9999 xx gt\nexpire k 99999 lt\nexpire k -1 gt\nexpire k -1 lt\nexists k\n",
        b"set k 1\nexpire k 9000 xx lt\npexpire k 9000000 nx nx\nexpire z 1 nx\nexpire k 1 nx xx\nexpire k x nx gt\nexpire k 1 gt lt\nexpire k 1 gt lt other\n",
    ]);
}
