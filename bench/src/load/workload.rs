//! What the clients do, and the name of that: `echo-256x64B`.

use std::fmt;
use std::str::FromStr;

pub const KIB: usize = 1024;
pub const MIB: usize = 1024 * KIB;

/// Every contender reads a request of this size with one call, as the floor has to.
const MAX_SIZE: usize = 32 * KIB;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Workload {
    pub kind: Kind,
    /// The number of clients. Each has at most one request under way.
    pub clients: usize,
    /// Bytes per request.
    pub size: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Each client keeps its connection.
    Echo,
    /// Each request connects, echoes, sends FIN and waits for the server's.
    Connect,
}

impl Workload {
    pub const fn echo(clients: usize, size: usize) -> Self {
        Self {
            kind: Kind::Echo,
            clients,
            size,
        }
    }

    pub const fn connect(clients: usize, size: usize) -> Self {
        Self {
            kind: Kind::Connect,
            clients,
            size,
        }
    }

    fn parse(name: &str) -> Option<Self> {
        let (kind, shape) = name.split_once('-')?;
        let (clients, size) = shape.split_once('x')?;
        let clients = clients.parse().ok()?;
        let size = match size.strip_suffix("KiB") {
            Some(kib) => KIB.checked_mul(kib.parse().ok()?)?,
            None => size.strip_suffix('B')?.parse().ok()?,
        };
        match kind {
            "echo" => Some(Self::echo(clients, size)),
            "connect" => Some(Self::connect(clients, size)),
            _ => None,
        }
    }
}

impl FromStr for Workload {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let workload = Self::parse(name).ok_or("expected a name such as echo-256x64B")?;
        if workload.clients == 0 || !(1..=MAX_SIZE).contains(&workload.size) {
            return Err(format!(
                "expected at least one client, and 1 to {MAX_SIZE} bytes"
            ));
        }
        Ok(workload)
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            Kind::Echo => "echo",
            Kind::Connect => "connect",
        };
        write!(f, "{kind}-{}x{}", self.clients, Size(self.size))
    }
}

/// A number of bytes, displayed as in the names of cases.
pub struct Size(pub usize);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(KIB * MIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")];
        let whole = units
            .into_iter()
            .find(|&(unit, _)| self.0.is_multiple_of(unit));
        let (unit, name) = whole.unwrap_or((1, "B"));
        write!(f, "{}{name}", self.0 / unit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_parse_back() {
        for workload in [Workload::echo(1000, 16 * KIB), Workload::connect(1, 64)] {
            assert_eq!(workload.to_string().parse(), Ok(workload));
        }
    }

    #[test]
    fn senseless_names_are_refused() {
        for name in [
            "echo",
            "ping-1x1B",
            "echo-0x1B",
            "echo-1x0B",
            "echo-1x64",
            "echo-1x99KiB",
        ] {
            assert!(name.parse::<Workload>().is_err(), "{name}");
        }
    }
}
