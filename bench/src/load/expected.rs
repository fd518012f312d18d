//! The rest of a reply, against which the bytes that arrive are checked.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use bytes::Bytes;

use super::websocket::Upgrade;
use super::{Messages, Responses, payloads};

#[derive(Clone)]
pub enum Expected {
    Content(Content),
    Http(Box<Responses>),
    Messages(Box<Messages>),
    Upgrade(Upgrade),
}

/// Known bytes: a unit, repeated up to a length.
#[derive(Clone)]
pub struct Content {
    unit: Bytes,
    position: usize,
    len: usize,
}

impl Expected {
    /// Says whether the reply is now complete.
    pub fn receive(&mut self, bytes: &[u8]) -> Result<bool> {
        match self {
            Self::Content(content) => content.receive(bytes),
            Self::Http(responses) => responses.receive(bytes),
            Self::Messages(messages) => messages.receive(bytes),
            Self::Upgrade(upgrade) => upgrade.receive(bytes),
        }
    }
}

impl From<Content> for Expected {
    fn from(content: Content) -> Self {
        Self::Content(content)
    }
}

impl Content {
    pub fn exactly(bytes: impl Into<Bytes>) -> Self {
        let unit = bytes.into();
        Self {
            len: unit.len(),
            position: 0,
            unit,
        }
    }

    /// Pseudo-random content that takes no memory, however long. The period is a prime, so a
    /// misplaced page shows.
    pub fn noise(len: usize) -> Self {
        Self {
            len,
            ..Self::exactly(payloads::period())
        }
    }

    /// Syncs the file, so that no write-back runs during a measurement. It stays in the page cache.
    pub fn save(mut self, path: &Path) -> Result<()> {
        let mut file = File::create(path)?;
        while self.left() > 0 {
            file.write_all(self.next(usize::MAX))?;
        }
        Ok(file.sync_all()?)
    }

    pub fn left(&self) -> usize {
        self.len - self.position
    }

    /// Says whether all has now arrived.
    pub fn receive(&mut self, mut bytes: &[u8]) -> Result<bool> {
        ensure!(bytes.len() <= self.left(), "the reply is too long");
        while !bytes.is_empty() {
            let (arrived, due) = (bytes, self.next(bytes.len()));
            bytes = &bytes[due.len()..];
            ensure!(
                arrived.starts_with(due),
                "the reply is wrong: {}",
                difference(arrived, due)
            );
        }
        Ok(self.left() == 0)
    }

    fn next(&mut self, most: usize) -> &[u8] {
        let rest = &self.unit[self.position % self.unit.len()..];
        let size = rest.len().min(most).min(self.left());
        self.position += size;
        &rest[..size]
    }
}

fn difference(arrived: &[u8], due: &[u8]) -> String {
    let same = arrived.iter().zip(due).take_while(|(a, b)| a == b).count();
    let [arrived, due] =
        [arrived, due].map(|bytes| bytes[same..bytes.len().min(same + 60)].escape_ascii());
    format!("\"{arrived}\" in place of \"{due}\"")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn saved_noise_passes_and_a_changed_or_surplus_byte_does_not() {
        let (file, noise) = (
            tempfile::NamedTempFile::new().unwrap(),
            Content::noise(200_000),
        );
        noise.clone().save(file.path()).unwrap();
        let mut bytes = std::fs::read(file.path()).unwrap();

        let mut content = noise.clone();
        assert!(!content.receive(&bytes[..70_000]).unwrap());
        assert!(content.receive(&bytes[70_000..]).unwrap());
        assert!(content.receive(b"x").is_err());
        bytes[150_000] ^= 1;
        assert!(noise.clone().receive(&bytes).is_err());
    }
}
