use super::{Client, Signal, wait_until};
use rustix::process::{Pid, kill_process};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::net::SocketAddr;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::{env, thread};
use tempfile::TempDir;

pub(crate) const PROBE: &str = env!("CARGO_BIN_EXE_probe");
pub(crate) const LEDGER: &str = env!("CARGO_BIN_EXE_ledger");
pub(crate) const ECHO: &str = env!("CARGO_BIN_EXE_tested-echo");
pub(crate) const CHAT: &str = env!("CARGO_BIN_EXE_tested-chat");

/// A program to run in a folder of its own, with its output in the files `stdout` and `stderr`.
pub(crate) struct Program {
    pub(crate) command: Command,
    folder: TempDir,
}

impl Program {
    pub(crate) fn new(path: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let output = |name| File::create(folder.path().join(name)).unwrap();
        let mut command = Command::new(path);
        command.current_dir(&folder).stdin(Stdio::piped());
        command.stdout(output("stdout")).stderr(output("stderr"));
        command
            .env_clear()
            .envs(env::var_os("LLVM_PROFILE_FILE").map(|file| ("LLVM_PROFILE_FILE", file)));
        Self { command, folder }
    }

    /// Runs `path` in place of a shell that has run `script`.
    pub(crate) fn after_script(script: &str, path: &str) -> Self {
        Self::new("/bin/sh").args(&["-c", &format!(r#"{script} && exec "$0" "$@""#), path])
    }

    pub(crate) fn probe(mode: &str) -> Self {
        let mut program = Self::new(PROBE);
        program.command.env("PROBE", mode);
        program
    }

    /// Runs `path` through the link `current` in its folder.
    pub(crate) fn linked(path: &str) -> Self {
        let program = Self::after_script("true", "./current");
        symlink(path, program.path("current")).unwrap();
        program
    }

    pub(crate) fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    pub(crate) fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub(crate) fn args(mut self, args: &[&str]) -> Self {
        self.command.args(args);
        self
    }

    pub(crate) fn config(self, toml: &str) -> Self {
        fs::write(self.folder.path().join("server.toml"), toml).unwrap();
        self.args(&["--config", "server.toml"])
    }

    /// Gives the program these settings, and a free port to listen on.
    pub(crate) fn listening(self, toml: &str) -> Self {
        self.config(toml).args(&["--listen", "127.0.0.1:0"])
    }

    pub(crate) fn spawn(mut self) -> Process {
        let child = self.command.spawn().unwrap();
        Process {
            pid: Pid::from_child(&child),
            child,
            folder: self.folder,
            address: None,
        }
    }

    /// Runs the program on `input`, expects success, and returns its standard output.
    #[track_caller]
    pub(crate) fn output(self, input: &str) -> String {
        let mut process = self.spawn();
        process.feed(input);
        process.child.stdin = None;
        assert_eq!(process.exit_code(), Some(0));
        process.read("stdout")
    }

    /// Starts a server, and waits until it serves.
    pub(crate) fn serve(self, toml: &str) -> Process {
        self.listening(toml).started()
    }

    /// Like [`serve`](Self::serve), for a program that has its settings already. The first listener
    /// must be TCP.
    pub(crate) fn started(self) -> Process {
        let mut process = self.spawn();
        wait_until("the start-up line", || {
            assert_eq!(process.child.try_wait().unwrap(), None);
            process.learn_address(&process.log())
        });
        process
    }
}

/// A child, which is killed with its successors when this is dropped.
pub(crate) struct Process {
    pub(crate) child: Child,
    /// The child, or the process that has last taken over from it.
    pub(super) pid: Pid,
    folder: TempDir,
    address: Option<SocketAddr>,
}

impl Process {
    pub(crate) fn probe(toml: &str) -> Self {
        Program::new(PROBE).serve(toml)
    }

    /// True if `log` has the whole start-up line, as text or JSON.
    pub(crate) fn learn_address(&mut self, log: &str) -> bool {
        self.address = log.split_once("serving").and_then(|(_, fields)| {
            let listen = fields.split_once("listen")?.1;
            let address = &listen[listen.find("127.0.0.1:")?..];
            address.split_once(['\n', '"', ','])?.0.parse().ok()
        });
        self.address.is_some()
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address.unwrap()
    }

    pub(crate) fn connect(&self) -> Client {
        Client::connect(self.address())
    }

    pub(crate) fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    /// Reads a file in the child's folder. A missing file counts as empty.
    pub(crate) fn read(&self, file: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(file)).unwrap_or_default()).into()
    }

    /// `server.log` and standard error.
    pub(crate) fn log(&self) -> String {
        self.read("server.log") + &self.read("stderr")
    }

    #[track_caller]
    pub(crate) fn await_log(&self, part: &str) {
        wait_until(&format!("{part:?} in the log"), || {
            self.log().contains(part)
        });
    }

    /// Writes to the child's standard input.
    pub(crate) fn feed(&mut self, text: &str) {
        let input = self.child.stdin.as_mut().unwrap();
        input.write_all(text.as_bytes()).unwrap();
    }

    #[track_caller]
    pub(crate) fn await_output(&self, part: &str) {
        wait_until(&format!("{part:?} in the output"), || {
            self.read("stdout").contains(part)
        });
    }

    pub(crate) fn pid(&self) -> Pid {
        self.pid
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    /// Waits for the process to exit. `None` if a signal killed it.
    #[track_caller]
    pub(crate) fn exit_code(&mut self) -> Option<i32> {
        self.exit_code_of(self.pid)
    }

    /// Sends SIGTERM, expects success, and returns the log.
    #[track_caller]
    pub(crate) fn terminate(&mut self) -> String {
        self.signal(Signal::TERM);
        assert_eq!(self.exit_code(), Some(0));
        self.log()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        self.end_successors();
        if thread::panicking() {
            eprintln!("the child's log begins:\n{:.4000}", self.log());
        }
    }
}
