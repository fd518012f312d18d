//! An address with its transport, for listeners and outbound connections alike.

use std::fmt::{self, Display, Formatter};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::de::{self, Deserialize, Deserializer};

use crate::address::Address;
use crate::error::{Error, Place, quote};

const UDP: &str = "udp:";
const UNIX: &str = "unix:";
/// The size of `sun_path`, less the NUL that ends a path or begins an abstract name.
const MAX_SOCKET_NAME: usize = 107;

/// Where to listen or connect. Parsing checks the syntax, and resolves nothing.
///
/// ```
/// use coreloop_config::Target;
///
/// assert_eq!("localhost:80".parse(), Ok(Target::Tcp("localhost:80".into())));
/// assert_eq!("udp:[::1]:53".parse(), Ok(Target::Udp("[::1]:53".into())));
/// assert_eq!("unix:app.sock".parse(), Ok(Target::Unix("app.sock".into())));
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Target {
    /// `HOST:PORT`, where the host may be an IP address, with brackets for IPv6.
    Tcp(String),
    /// The `HOST:PORT` after `udp:`.
    Udp(String),
    /// The path after `unix:`. One that starts with `@` is the name of an abstract socket.
    Unix(PathBuf),
}

impl Target {
    /// The error quotes `text`, and says how to fix it.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let trimmed = text.trim();
        let target = if let Some(path) = after(UNIX, trimmed) {
            check_socket_name(path).map(|()| Self::Unix(path.into()))
        } else if let Some(address) = after(UDP, trimmed) {
            Address::parse(address, UDP).map(|_| Self::Udp(address.into()))
        } else if trimmed.starts_with(['/', '.', '@']) || trimmed.ends_with(".sock") {
            let hint = quote(&format!("{UNIX}{trimmed}"));
            Err(format!("looks like a Unix socket; write {hint}"))
        } else {
            Address::parse(trimmed, "").map(|_| Self::Tcp(trimmed.into()))
        };
        target.map_err(|problem| format!("{} {problem}", quote(text)))
    }

    /// Whether `text` is meant as a Unix socket, valid or not.
    pub(crate) fn is_unix(text: &str) -> bool {
        after(UNIX, text).is_some()
    }

    /// The path of the socket file, if there is one.
    pub(crate) fn file(&self) -> Option<&PathBuf> {
        match self {
            Self::Unix(path) if !path.as_os_str().as_bytes().starts_with(b"@") => Some(path),
            _ => None,
        }
    }

    /// Whether binding one target prevents binding the other.
    pub(crate) fn clashes_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Tcp(a), Self::Tcp(b)) | (Self::Udp(a), Self::Udp(b)) => {
                let both = (Address::parse(a, ""), Address::parse(b, ""));
                matches!(both, (Ok(a), Ok(b)) if a.clashes_with(&b))
            }
            // Abstract names are compared as bytes: as paths, "@a" and "@a/" would be equal.
            (Self::Unix(a), Self::Unix(b)) if self.file().is_none() => {
                a.as_os_str() == b.as_os_str()
            }
            _ => self == other,
        }
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(text).map_err(|problem| Place::Code.error(problem))
    }
}

/// Writes the form that parses back equal.
impl Display for Target {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => f.write_str(address),
            Self::Udp(address) => write!(f, "{UDP}{address}"),
            Self::Unix(path) => write!(f, "{UNIX}{}", path.display()),
        }
    }
}

/// What follows `prefix`, which may be in any letter case.
fn after<'a>(prefix: &str, text: &'a str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start
        .eq_ignore_ascii_case(prefix)
        .then(|| rest.trim_start())
}

fn check_socket_name(path: &str) -> Result<(), String> {
    // Read as a path, "unix://app.sock" would be in the root folder.
    if let Some(bare) = path.strip_prefix("//") {
        return Err(format!(
            "is a URL; write {}",
            quote(&format!("{UNIX}{bare}"))
        ));
    }
    if path.contains('\0') {
        return Err(r#"has a NUL; write "unix:@NAME" for an abstract socket"#.into());
    }
    if path.ends_with('/') && !path.starts_with('@') {
        return Err(r#"is a folder; add the socket's name, such as "app.sock""#.into());
    }
    match path.strip_prefix('@').unwrap_or(path).len() {
        0 => Err(r#"is empty; write "unix:PATH", or "unix:@NAME" for an abstract socket"#.into()),
        1..=MAX_SOCKET_NAME => Ok(()),
        bytes => Err(format!(
            r#"is too long for a socket, at {bytes} bytes; use at most {MAX_SOCKET_NAME}, such as "unix:/run/app.sock""#
        )),
    }
}

impl<'de> Deserialize<'de> for Target {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Text;

        impl de::Visitor<'_> for Text {
            type Value = Target;

            fn expecting(&self, f: &mut Formatter) -> fmt::Result {
                f.write_str(r#"an address, such as "127.0.0.1:7000""#)
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Target, E> {
                Target::parse(text).map_err(E::custom)
            }
        }

        deserializer.deserialize_string(Text)
    }
}
