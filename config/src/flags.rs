//! The command-line flags that every server takes.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process;
use std::sync::Arc;

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, value_parser};
use serde::de::DeserializeOwned;
use toml_writer::ToTomlKey;

use crate::error::{Error, Place};
use crate::keys::key::APP;
use crate::load::{load, type_check};
use crate::settings::Config;
use crate::source::{CheckApp, Inputs};
use crate::tree::{Node, Value};
use crate::{app, start_up_check};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

const CONFIG: &str = "config";
const CHECK: &str = "check";
// Each of these two flags sets the key of the same name.
const LISTEN: &str = "listen";
const THREADS: &str = "threads";

/// `--config FILE`, `--listen ADDRESS`, `--threads N` and `--check`. This needs the cargo feature `clap`.
///
/// A program with flags of its own adds these with `#[command(flatten)]` or
/// [`Args::augment_args`]. For a program with no others, [`Config::from_args`] is shorter.
///
/// ```
/// use clap::{Args, Command, FromArgMatches, arg};
/// use coreloop_config::{Flags, Threads};
///
/// let command = Flags::augment_args(Command::new("kv").arg(arg!(--readonly)));
/// let matches = command.get_matches_from(["kv", "--readonly", "--threads", "3"]);
/// let config = Flags::from_arg_matches(&matches)?.load()?;
/// assert_eq!(config.threads, Threads::Count(3));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Flags {
    config: Option<PathBuf>,
    /// Keys and their text, in the order to apply them.
    settings: Vec<(&'static str, String)>,
    check: bool,
}

impl Flags {
    /// Loads the defaults, the `--config` file, the environment and these flags, in that order.
    ///
    /// With `--check`, also tries the certificates, the log file and the cores as a server's
    /// start-up would. If they pass, prints the settings and **exits the process** with status 0.
    ///
    /// # Errors
    ///
    /// As for [`Config::load`], and with `--check` for what start-up would refuse.
    pub fn load(&self) -> Result<Config, Error> {
        self.load_with().map(|(config, ())| config)
    }

    /// Like [`Flags::load`], and also deserializes the `[app]` table into your own type.
    ///
    /// # Errors
    ///
    /// As for [`Config::load_with`].
    pub fn load_with<A: DeserializeOwned>(&self) -> Result<(Config, A), Error> {
        self.load_and_check(type_check::<A>(), app::deserialize)
    }

    /// Like [`Flags::load_with`], with your own `check` of `[app]`.
    /// See [`Config::from_args_checked`].
    ///
    /// # Errors
    ///
    /// As for [`Flags::load_with`], and if `check` fails.
    pub fn load_checked<A: DeserializeOwned + 'static>(
        &self,
        check: fn(&A) -> Result<(), BoxError>,
    ) -> Result<(Config, A), Error> {
        let read_app = move |table: &mut Node, warnings: &mut Vec<String>| {
            let app = app::deserialize(table, warnings)?;
            check(&app).map_err(|why| table.place.error(why))?;
            Ok(app)
        };
        let check_app: CheckApp =
            Arc::new(move |table, warnings| read_app(table, warnings).map(drop));
        self.load_and_check(check_app, read_app)
    }

    /// `read_app` reads `[app]` now, and `check_app` does at each reload.
    fn load_and_check<A>(
        &self,
        check_app: CheckApp,
        read_app: impl FnOnce(&mut Node, &mut Vec<String>) -> Result<A, Error>,
    ) -> Result<(Config, A), Error> {
        let inputs = Inputs {
            file: self.config.clone(),
            flags: self.settings.clone(),
            check_app,
        };
        let (config, app) = load(inputs, read_app)?;
        if self.check {
            start_up_check::run(&config).map_err(|why| Place::Code.error(why))?;
            report(&config)
                .map_err(|why| Place::Flag(CHECK).error(format_args!("cannot print: {why}")))?;
            process::exit(0);
        }
        Ok((config, app))
    }

    fn from_process_args() -> Self {
        // The usage line takes the program's name from its first argument, not from here.
        let matches = Self::augment_args(Command::new("server")).get_matches();
        Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
    }
}

impl Config {
    /// Parses the process's arguments as [`Flags`], and loads the settings. This needs the cargo
    /// feature `clap`.
    ///
    /// **Exits the process** after `--help`, an unknown flag, or a `--check` that passes.
    ///
    /// # Errors
    ///
    /// As for [`Flags::load`].
    pub fn from_args() -> Result<Self, Error> {
        Self::from_args_with().map(|(config, ())| config)
    }

    /// Like [`Config::from_args`], and also deserializes the `[app]` table into your own type. This
    /// needs the cargo feature `clap`.
    ///
    /// # Errors
    ///
    /// As for [`Config::load_with`].
    pub fn from_args_with<A: DeserializeOwned>() -> Result<(Self, A), Error> {
        Flags::from_process_args().load_with()
    }

    /// Like [`Config::from_args_with`], with your own `check` of `[app]`. This needs the cargo feature `clap`.
    ///
    /// `check` runs now, so `--check` includes it, and again at each [reload](Config::reload).
    /// The function may read files, but should change nothing.
    ///
    /// ```no_run
    /// #[derive(serde::Deserialize)]
    /// struct App {
    ///     upstream: Vec<String>,
    /// }
    ///
    /// let (config, app) = coreloop_config::Config::from_args_checked(|app: &App| {
    ///     if app.upstream.is_empty() {
    ///         return Err("app.upstream is empty; list at least one address".into());
    ///     }
    ///     Ok(())
    /// })?;
    /// # Ok::<(), coreloop_config::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`Config::from_args_with`], and if `check` fails.
    pub fn from_args_checked<A: DeserializeOwned + 'static>(
        check: fn(&A) -> Result<(), BoxError>,
    ) -> Result<(Self, A), Error> {
        Flags::from_process_args().load_checked(check)
    }
}

impl Args for Flags {
    fn augment_args(command: Command) -> Command {
        let flag = |name: &'static str, help: &'static str| Arg::new(name).long(name).help(help);
        command.args([
            flag(CONFIG, "Read settings from this TOML file")
                .value_name("FILE")
                .value_parser(value_parser!(PathBuf)),
            flag(
                LISTEN,
                "Listen on [NAME=]HOST:PORT, udp:HOST:PORT or unix:PATH; repeatable",
            )
            .value_name("ADDRESS")
            .action(ArgAction::Append),
            flag(THREADS, "Run this many workers, or \"auto\"")
                .value_name("N")
                .allow_negative_numbers(true),
            flag(
                CHECK,
                "Check the settings and the files that they name, print them, and exit",
            )
            .action(ArgAction::SetTrue),
        ])
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut flags = Self::default();
        flags.update_from_arg_matches(matches)?;
        Ok(flags)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.config = matches.get_one(CONFIG).cloned().or(self.config.take());
        for name in [LISTEN, THREADS] {
            if let Some(values) = matches.get_many::<String>(name) {
                let values: Vec<_> = values.map(String::as_str).collect();
                self.settings.push((name, values.join(",")));
            }
        }
        self.check |= matches.get_flag(CHECK);
        Ok(())
    }
}

/// Prints the warnings and the settings. Unlike `print!`, this does not panic on a closed pipe.
fn report(config: &Config) -> io::Result<()> {
    for warning in config.warnings() {
        writeln!(io::stderr(), "warning: {warning}")?;
    }
    let mut text = config.to_string();
    // The values in `[app]` may be secret, so only its keys are printed.
    if let Some(Value::Table(entries)) = config.source.loaded().map(|loaded| &loaded.app.value)
        && !entries.is_empty()
    {
        let keys: Vec<_> = entries.iter().map(|(key, _)| key.to_toml_key()).collect();
        text += &format!("\n# [{APP}] sets {}\n", keys.join(", "));
    }
    let mut stdout = io::stdout();
    stdout.write_all(text.as_bytes())?;
    stdout.flush()
}
