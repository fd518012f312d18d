//! The command-line flags that every server takes.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process;

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, value_parser};
use serde::de::DeserializeOwned;

use crate::error::{Error, Place};
use crate::keys::key::APP;
use crate::print::KeysOnly;
use crate::settings::Config;
use crate::source::Recipe;
use crate::tree::Node;

const CONFIG: &str = "config";
const CHECK: &str = "check";
// These two set the key of the same name.
const LISTEN: &str = "listen";
const THREADS: &str = "threads";

/// `--config FILE`, `--listen ADDRESS`, `--threads N` and `--check`.
///
/// A program with flags of its own adds these with `#[command(flatten)]` or
/// [`Args::augment_args`]. For one without, [`Config::from_args`] is shorter.
///
/// ```no_run
/// use clap::{Args, Command, FromArgMatches, arg};
/// use coreloop_config::Flags;
///
/// let matches = Flags::augment_args(Command::new("kv").arg(arg!(--readonly))).get_matches();
/// let config = Flags::from_arg_matches(&matches)?.load()?;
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
    /// With `--check`, prints the result and **exits the process** with status 0.
    ///
    /// # Errors
    ///
    /// As for [`Config::load`].
    pub fn load(&self) -> Result<Config, Error> {
        self.load_with().map(|(config, ())| config)
    }

    /// Like [`Flags::load`], and also deserializes the `[app]` table into your own type.
    ///
    /// # Errors
    ///
    /// As for [`Config::load_with`].
    pub fn load_with<A: DeserializeOwned>(&self) -> Result<(Config, A), Error> {
        let (config, app, table) =
            Recipe::new::<A>(self.config.as_deref(), &self.settings).load()?;
        if self.check {
            report(&config, &table)
                .map_err(|why| Place::Flag(CHECK).error(format_args!("cannot print: {why}")))?;
            process::exit(0);
        }
        Ok((config, app))
    }
}

impl Config {
    /// Parses the process's arguments as [`Flags`], and loads the settings.
    ///
    /// **Exits the process** after `--help`, `--check` or an unknown flag.
    ///
    /// # Errors
    ///
    /// As for [`Config::load`].
    pub fn from_args() -> Result<Self, Error> {
        Self::from_args_with().map(|(config, ())| config)
    }

    /// Like [`Config::from_args`], and also deserializes the `[app]` table into your own type.
    ///
    /// # Errors
    ///
    /// As for [`Config::load_with`].
    pub fn from_args_with<A: DeserializeOwned>() -> Result<(Self, A), Error> {
        // The usage line takes the program's name from its first argument, not from here.
        let matches = Flags::augment_args(Command::new("server")).get_matches();
        let flags = Flags::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        flags.load_with()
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
            flag(CHECK, "Print the effective settings and exit").action(ArgAction::SetTrue),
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

/// Unlike `print!`, does not panic on a closed pipe.
fn report(config: &Config, app: &Node) -> io::Result<()> {
    for warning in config.warnings() {
        writeln!(io::stderr(), "warning: {warning}")?;
    }
    let text = format!("{config}{}", KeysOnly(APP, &app.value));
    let mut stdout = io::stdout();
    stdout.write_all(text.as_bytes())?;
    stdout.flush()
}
