//! A program that takes part in a suite, and how it is built.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use super::programs;

#[derive(Clone, Copy)]
pub struct Contender {
    pub name: &'static str,
    pub role: Role,
    pub source: Source,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// The others are measured as multiples of this one.
    Reference,
    /// A second copy of the reference. The distance of its ratio from 1 is the error of the method.
    Control,
    Peer,
    /// The targets apply to this one.
    Subject,
}

#[derive(Clone, Copy)]
pub enum Source {
    /// A function of this executable, which `serve` finds by this name.
    Rust(&'static str, fn() -> Result<()>),
    /// A function of this executable, which the `play` command calls with the name of a case.
    Runner(fn(&str) -> Result<()>),
    /// A program of this name, from the system's packages.
    Installed(&'static str),
    /// One of coreloop's example programs.
    Example(&'static str),
    /// A file in `peers/`, and the name under which pkg-config or the linker knows its library.
    C {
        file: &'static str,
        library: Option<&'static str>,
    },
}

/// A contender that is ready to start.
#[derive(Clone)]
pub struct Program {
    pub name: &'static str,
    pub role: Role,
    path: PathBuf,
    args: Vec<&'static str>,
}

impl Contender {
    pub const fn server(name: &'static str, role: Role, main: fn() -> Result<()>) -> Self {
        let source = Source::Rust(name, main);
        Self { name, role, source }
    }

    /// A reference in C that needs no library.
    pub const fn bare(name: &'static str, file: &'static str) -> Self {
        let (role, library) = (Role::Reference, None);
        let source = Source::C { file, library };
        Self { name, role, source }
    }

    /// A reference from the system's packages.
    pub const fn installed(name: &'static str) -> Self {
        let (role, source) = (Role::Reference, Source::Installed(name));
        Self { name, role, source }
    }

    pub const fn example(name: &'static str) -> Self {
        let (role, source) = (Role::Subject, Source::Example(name));
        Self { name, role, source }
    }

    pub const fn runner(name: &'static str, role: Role, main: fn(&str) -> Result<()>) -> Self {
        let source = Source::Runner(main);
        Self { name, role, source }
    }

    pub const fn c_peer(name: &'static str, file: &'static str, library: &'static str) -> Self {
        let library = Some(library);
        Self {
            name,
            role: Role::Peer,
            source: Source::C { file, library },
        }
    }

    /// A second copy of this one.
    pub const fn control(self) -> Self {
        Self {
            name: "control",
            role: Role::Control,
            ..self
        }
    }

    /// The contenders of a case without peers: the reference, the subject and the control.
    pub const fn with_control(reference: Self, subject: Self) -> [Self; 3] {
        [reference, subject, reference.control()]
    }

    /// Tells apart contenders of one name, such as the controls of different references.
    pub(super) fn key(&self) -> (&'static str, &'static str) {
        match self.source {
            Source::Runner(_) => (self.name, ""),
            Source::Rust(origin, _)
            | Source::Installed(origin)
            | Source::Example(origin)
            | Source::C { file: origin, .. } => (self.name, origin),
        }
    }

    /// Gives `None` if the program or its library is not installed. C is compiled here and not in a
    /// build script, which would go on remembering a library as absent after it has been installed.
    pub fn build(&self) -> Result<Option<Program>> {
        let executable = env::current_exe()?;
        let (path, args) = match self.source {
            Source::Rust(name, _) => (executable, vec!["serve", name]),
            Source::Runner(_) => (executable, vec!["play", self.name]),
            Source::Installed(name) => match programs::installed(name) {
                Some(path) => (path, Vec::new()),
                None => return Ok(None),
            },
            Source::Example(name) => (programs::example(name)?, Vec::new()),
            Source::C { file, library } => {
                let Some(flags) = library.map_or(Some(String::new()), flags_for) else {
                    return Ok(None);
                };
                let folder = executable.with_file_name("peers");
                fs::create_dir_all(&folder)?;
                let path = folder.join(file.trim_end_matches(".c").replace('/', "-"));
                compile(file, &flags, &path)?;
                (path, Vec::new())
            }
        };
        Ok(Some(Program {
            name: self.name,
            role: self.role,
            path,
            args,
        }))
    }
}

impl Program {
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command.args(&self.args);
        command
    }
}

fn flags_for(library: &str) -> Option<String> {
    output_of("pkg-config", &["--cflags", "--libs", library]).or_else(|| {
        // libev comes without a file for pkg-config. cc echoes a name that it cannot find.
        output_of("cc", &[&format!("-print-file-name={library}.so")])
            .filter(|path| path.starts_with('/'))
    })
}

fn output_of(program: &str, args: &[&str]) -> Option<String> {
    let output = Command::new(program).args(args).output().ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    output.status.success().then_some(text)
}

fn compile(file: &str, flags: &str, output: &Path) -> Result<()> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("peers")
        .join(file);
    let status = Command::new("cc")
        .args(["-std=gnu2x", "-O2", "-pthread", "-Wall", "-Wextra", "-o"])
        .args([output, &source])
        .args(flags.split_whitespace())
        .status()
        .context("cannot run cc")?;
    ensure!(status.success(), "cannot compile {}", source.display());
    Ok(())
}
