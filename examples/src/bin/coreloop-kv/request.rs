//! Requests: arrays of bulk strings, or inline lines.

use coreloop::codec::Decoder;
use coreloop::{Input, Result};
use smallvec::SmallVec;
use std::borrow::Cow;

const MAX_LINE: usize = 64 << 10;
/// The most strings in a request. Each takes 24 bytes once parsed, but as few as 6 to send.
const MAX_ARGS: i64 = 1 << 18;

pub(crate) type Arg<'a> = Cow<'a, [u8]>;
/// The command's name, and its arguments. An empty request is skipped.
pub(crate) type Args<'a> = SmallVec<[Arg<'a>; 5]>;

#[derive(Default)]
pub(crate) struct Parser {
    /// For an array that has partly arrived: how many bytes have been parsed, and how many strings
    /// are missing. With this, a long array is parsed twice, and not once for each read.
    partial: Option<(usize, i64)>,
}

impl Decoder for Parser {
    type Frame<'a> = Args<'a>;

    #[inline]
    fn decode<'a>(&mut self, input: &mut Input<'a>) -> Result<Option<Args<'a>>> {
        if !input.peek().starts_with(b"*") {
            let line = input.line(MAX_LINE).map_err(|_| "too big inline request")?;
            return line
                .map(|line| Ok(split_inline(line).ok_or("unbalanced quotes in request")?))
                .transpose();
        }
        let arrived = input.peek().len();
        if let Some((whole, missing)) = self.partial.take() {
            let start = input.clone();
            input.take(whole);
            if !self.take_strings(input, missing, arrived, drop)? {
                return Ok(None);
            }
            *input = start;
        }
        let count = match take_short_header(input, b'*') {
            Some(count) => count.into(),
            None => match take_count(input)? {
                Some(count) => count,
                None => return Ok(None),
            },
        };
        let mut args = Args::new();
        Ok(self
            .take_strings(input, count, arrived, |arg| args.push(arg))?
            .then_some(args))
    }
}

impl Parser {
    /// Passes `count` strings to `keep`. Returns false if some have yet to arrive.
    #[inline]
    fn take_strings<'a>(
        &mut self,
        input: &mut Input<'a>,
        count: i64,
        arrived: usize,
        mut keep: impl FnMut(Arg<'a>),
    ) -> Result<bool> {
        for missing in (1..=count).rev() {
            let whole = arrived - input.peek().len();
            let Some(string) = take_string(input)? else {
                self.partial = Some((whole, missing));
                return Ok(false);
            };
            keep(string.into());
        }
        Ok(true)
    }
}

/// Takes a header with one or two digits, which nearly all have, without searching for its end.
#[inline(always)]
fn take_short_header(input: &mut Input, kind: u8) -> Option<u8> {
    let (number, len) = match *input.peek().strip_prefix(&[kind])? {
        [ones @ b'0'..=b'9', b'\r', b'\n', ..] => (ones - b'0', 4),
        [tens @ b'1'..=b'9', ones @ b'0'..=b'9', b'\r', b'\n', ..] => {
            (10 * (tens - b'0') + ones - b'0', 5)
        }
        _ => return None,
    };
    input.take(len).map(|_| number)
}

fn take_count(input: &mut Input) -> Result<Option<i64>> {
    let Some(line) = input
        .line(MAX_LINE)
        .map_err(|_| "too big mbulk count string")?
    else {
        return Ok(None);
    };
    let count = integer(&line[1..])
        .filter(|&count| count <= i32::MAX.into())
        .ok_or("invalid multibulk length")?;
    if count > MAX_ARGS {
        return Err(format!("a request has at most {MAX_ARGS} arguments").into());
    }
    Ok(Some(count))
}

#[inline(always)]
fn take_string<'a>(input: &mut Input<'a>) -> Result<Option<&'a [u8]>> {
    let len = match take_short_header(input, b'$') {
        Some(len) => Some(len.into()),
        None => take_length(input)?,
    };
    Ok(len.and_then(|len| input.take(len + 2).map(|string| &string[..len])))
}

fn take_length(input: &mut Input) -> Result<Option<usize>> {
    let Some(line) = input
        .line(MAX_LINE)
        .map_err(|_| "too big bulk count string")?
    else {
        return Ok(None);
    };
    let Some(digits) = line.strip_prefix(b"$") else {
        let found = line.first().filter(|byte| **byte != b'\r').unwrap_or(&b' ');
        return Err(format!("expected '$', got '{}'", char::from(*found)).into());
    };
    let len = integer(digits).and_then(|len| usize::try_from(len).ok());
    let len = len
        .filter(|&len| len <= input.max_frame())
        .ok_or("invalid bulk length")?;
    Ok(Some(len))
}

/// Parses a number as Redis does: with no plus sign, leading zero or space.
#[inline]
pub(crate) fn integer(text: &[u8]) -> Option<i64> {
    let (sign, digits) = match text {
        b"0" => return Some(0),
        [b'-', b'1'..=b'9', ..] => (-1, &text[1..]),
        [b'1'..=b'9', ..] => (1, text),
        _ => return None,
    };
    digits.iter().try_fold(0i64, |number, &digit| {
        number
            .checked_mul(10)?
            .checked_add(sign * i64::from(char::from(digit).to_digit(10)?))
    })
}

/// Splits an inline command into words. A word may end in a quoted part: in double quotes with
/// escapes, or in single quotes. `None` if the quotes are unbalanced.
fn split_inline(mut line: &[u8]) -> Option<Args<'_>> {
    let mut args = Args::new();
    loop {
        line = &line[line.iter().take_while(|byte| is_space(byte)).count()..];
        if line.is_empty() {
            return Some(args);
        }
        let end = line.iter().position(|byte| b" \t\r\"'".contains(byte));
        let mut word = line.split_off(..end.unwrap_or(line.len()))?.to_vec();
        if let [quote @ (b'"' | b'\''), rest @ ..] = line {
            line = unquote(*quote, rest, &mut word)?;
        }
        args.push(word.into());
    }
}

/// C's `isspace`, which unlike Rust counts the vertical tab.
fn is_space(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

/// Returns what follows the closing quote, which must end the word.
fn unquote<'a>(quote: u8, mut text: &'a [u8], word: &mut Vec<u8>) -> Option<&'a [u8]> {
    let hex = |digit: &u8| char::from(*digit).to_digit(16).map(|value| value as u8);
    loop {
        let byte;
        (byte, text) = match (quote, text) {
            (b'"', [b'\\', b'x', high, low, rest @ ..]) if hex(high).and(hex(low)).is_some() => {
                (hex(high)? << 4 | hex(low)?, rest)
            }
            (b'"', [b'\\', escaped, rest @ ..]) => {
                let named = b"nrtba".iter().position(|name| name == escaped);
                (
                    named.map_or(*escaped, |which| b"\n\r\t\x08\x07"[which]),
                    rest,
                )
            }
            (b'\'', [b'\\', b'\'', rest @ ..]) => (b'\'', rest),
            (_, [end, rest @ ..]) if *end == quote => {
                return rest.first().is_none_or(is_space).then_some(rest);
            }
            (_, [byte, rest @ ..]) => (*byte, rest),
            (_, []) => return None,
        };
        word.push(byte);
    }
}
