//! Parsing a command line, by RFC 5321 section 4.1.
//!
//! Names and addresses end up in headers, so nothing outside their grammar is accepted.

/// The longest address: a path has 256 bytes, with its angle brackets.
const MAX_ADDRESS: usize = 254;

const BAD_ARGUMENTS: &str = "501 Syntax error in arguments";
const UNKNOWN_PARAMETER: &str = "555 Parameter not recognized";

pub(crate) enum Command<'a> {
    Hello {
        name: &'a str,
        is_extended: bool,
    },
    StartTls,
    /// `sender` is empty for a bounce, and `size` is 0 unless the client has declared one.
    Mail {
        sender: &'a str,
        size: u64,
    },
    Recipient(&'a str),
    Data,
    Reset,
    Verify,
    Noop,
    Quit,
}

impl<'a> Command<'a> {
    /// Parses a line with its line ending. An error is the reply to send.
    pub(crate) fn parse(line: &'a [u8]) -> Result<Self, &'static str> {
        let line = line
            .strip_suffix(b"\r\n")
            .ok_or("500 Lines must end with CRLF")?;
        let line = str::from_utf8(line)
            .ok()
            .filter(|line| line.bytes().all(|byte| matches!(byte, b' '..=b'~')))
            .ok_or("500 Commands must be printable ASCII")?;
        let (verb, rest) = line.split_once(' ').unwrap_or((line, ""));
        match (verb.to_ascii_uppercase().as_str(), rest.trim()) {
            (verb @ ("EHLO" | "HELO"), name) if is_host(name) => Ok(Self::Hello {
                name,
                is_extended: verb == "EHLO",
            }),
            ("MAIL", rest) => parse_mail(rest),
            ("RCPT", rest) => parse_recipient(rest),
            ("STARTTLS", "") => Ok(Self::StartTls),
            ("DATA", "") => Ok(Self::Data),
            ("RSET", "") => Ok(Self::Reset),
            ("QUIT", "") => Ok(Self::Quit),
            ("NOOP", _) => Ok(Self::Noop),
            ("VRFY", name) if !name.is_empty() => Ok(Self::Verify),
            ("EHLO" | "HELO" | "STARTTLS" | "DATA" | "RSET" | "QUIT" | "VRFY", _) => {
                Err(BAD_ARGUMENTS)
            }
            ("EXPN" | "HELP", _) => Err("502 Command not implemented"),
            _ => Err("500 Command not recognized"),
        }
    }
}

fn parse_mail(text: &str) -> Result<Command<'_>, &'static str> {
    let (sender, parameters) = split_path(text, "FROM:")
        .filter(|(sender, _)| sender.is_empty() || is_address(sender))
        .ok_or(BAD_ARGUMENTS)?;
    let mut size = 0;
    for parameter in parameters.to_ascii_uppercase().split_whitespace() {
        match parameter.split_once('=').unwrap_or((parameter, "")) {
            ("SIZE", digits) if consists_of(digits, |c| c.is_ascii_digit()) => {
                size = digits.parse().unwrap_or(u64::MAX);
            }
            ("BODY", "7BIT" | "8BITMIME") => {}
            ("SIZE" | "BODY", _) => return Err(BAD_ARGUMENTS),
            _ => return Err(UNKNOWN_PARAMETER),
        }
    }
    Ok(Command::Mail { sender, size })
}

fn parse_recipient(text: &str) -> Result<Command<'_>, &'static str> {
    let (recipient, parameters) = split_path(text, "TO:")
        .filter(|(to, _)| to.eq_ignore_ascii_case("postmaster") || is_address(to))
        .ok_or(BAD_ARGUMENTS)?;
    match parameters {
        "" => Ok(Command::Recipient(recipient)),
        _ => Err(UNKNOWN_PARAMETER),
    }
}

/// Splits `KEYWORD<address> parameters` into the address and the parameters.
fn split_path<'a>(text: &'a str, keyword: &str) -> Option<(&'a str, &'a str)> {
    let (start, rest) = text.split_at_checked(keyword.len())?;
    let mut path = rest.trim_start().strip_prefix('<')?;
    if path.starts_with('@') {
        // A source route must be accepted, and should be ignored.
        path = path.split_once(':')?.1;
    }
    let quoted = quoted_len(path).unwrap_or(0);
    let end = quoted + path[quoted..].find('>')?;
    let (address, parameters) = (&path[..end], &path[end + 1..]);
    let is_separated = parameters.is_empty() || parameters.starts_with(' ');
    (start.eq_ignore_ascii_case(keyword) && is_separated).then_some((address, parameters))
}

/// The length of the quoted string with which `text` begins.
fn quoted_len(text: &str) -> Option<usize> {
    let mut bytes = text.strip_prefix('"')?.bytes();
    loop {
        match bytes.next()? {
            b'"' => return Some(text.len() - bytes.len()),
            b'\\' => _ = bytes.next(),
            _ => {}
        }
    }
}

fn is_address(text: &str) -> bool {
    let Some((local, host)) = text.rsplit_once('@') else {
        return false;
    };
    let is_atom = |atom| {
        consists_of(atom, |c| {
            c.is_ascii_alphanumeric() || "!#$%&'*+-/=?^_`{|}~".contains(c)
        })
    };
    let is_local = quoted_len(local) == Some(local.len()) || local.split('.').all(is_atom);
    text.len() <= MAX_ADDRESS && is_local && is_host(host)
}

/// Whether `text` is a domain or an address literal. Underscores pass, as many machines' names have them.
pub(crate) fn is_host(text: &str) -> bool {
    let is_word =
        |word, marks: &str| consists_of(word, |c| c.is_ascii_alphanumeric() || marks.contains(c));
    text.len() <= 255
        && match text
            .strip_prefix('[')
            .and_then(|text| text.strip_suffix(']'))
        {
            Some(literal) => is_word(literal, ".:"),
            None => text.split('.').all(|label| is_word(label, "-_")),
        }
}

fn consists_of(text: &str, is_allowed: impl Fn(char) -> bool) -> bool {
    !text.is_empty() && text.chars().all(is_allowed)
}
