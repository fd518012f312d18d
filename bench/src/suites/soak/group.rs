//! A process group that ends with the suite. The kernel kills the suite's own children when it
//! dies, but not the processes that those start in an upgrade.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};

pub struct Group {
    leader: Child,
}

impl Group {
    /// The group's leader kills the group at the end of its input, which only this process holds
    /// open.
    pub fn new() -> Result<Self> {
        let leader = Command::new("sh")
            .args(["-c", "trap '' HUP; read -r line; kill -s KILL -- -$$"])
            .stdin(Stdio::piped())
            .process_group(0)
            .spawn()
            .context("cannot run sh")?;
        Ok(Self { leader })
    }

    pub fn add(&self, command: &mut Command) {
        command.process_group(self.leader.id().cast_signed());
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        _ = self.leader.wait(); // Waiting closes the leader's input first.
    }
}
