//! The old process's side of an upgrade.

use super::{Dispatcher, Stage};
use crate::error::Result;
use crate::process::upgrade::{Successor, Upgrade};
use crate::worker::Service;
use coreloop_loop::Loop;
use sd_notify::NotifyState;
use tracing::{error, info};

impl<S: Service> Dispatcher<S> {
    pub(super) fn upgrade(&mut self, lp: &Loop<Self>) {
        if let Err(error) = self.begin_upgrade(lp) {
            error!(%error, "cannot upgrade");
        }
    }

    fn begin_upgrade(&mut self, lp: &Loop<Self>) -> Result {
        let process = self
            .process
            .as_mut()
            .ok_or("the server shares its process")?;
        let program = match &process.program {
            _ if !matches!(self.stage, Stage::Serving) => {
                return Err("the server is starting or stopping".into());
            }
            _ if process.upgrade.is_some() => return Err("an upgrade is under way".into()),
            _ if std::process::id() == 1 => {
                return Err("the end of process 1 would end the new one too".into());
            }
            Err(error) => return Err(format!("the program cannot be found: {error}").into()),
            Ok(program) => program.clone(),
        };
        let (upgrade, attempt) =
            Upgrade::prepare(program, self.bound.exported_fds(), self.timeouts.upgrade)?;
        let (home, reloader) = (lp.handle().unlimited(), self.reloader.clone());
        self.delegate("upgrade", move || {
            // A program fails on its settings before it can say so, but they can be read here too.
            let settings = || {
                reloader
                    .lock()
                    .reload()
                    .err()
                    .map(|error| error.to_string())
            };
            attempt.run(settings, |outcome| {
                _ = home.post_with(outcome, Self::end_upgrade)
            });
        })?;
        info!("upgrading");
        if let Some(process) = &mut self.process {
            process.upgrade = Some(upgrade);
        }
        self.announce_reload();
        Ok(())
    }

    fn end_upgrade(&mut self, lp: &mut Loop<Self>, outcome: Result<Successor>) {
        self.process
            .iter_mut()
            .for_each(|process| process.upgrade = None);
        match outcome {
            _ if !matches!(self.stage, Stage::Serving) => {}
            Ok(successor) => {
                let pid = successor.keep();
                info!(pid, "the new process is serving");
                self.notify(&[NotifyState::MainPid(pid), NotifyState::Ready]);
                self.process
                    .iter_mut()
                    .for_each(|process| process.has_successor = true);
                self.bound.leave_files();
                self.drain(lp);
            }
            Err(error) => {
                error!(%error, "cannot upgrade; this process goes on serving");
                self.announce_reloaded();
            }
        }
    }
}
