//! Laying the sources over one another.

use std::path::Path;
use std::str::FromStr;

use serde::de::DeserializeOwned;

use crate::conform::conform;
use crate::environment::{self, Variable};
use crate::error::{Error, Place};
use crate::keys::{self, APP, KEYS, Key, LOG_LEVEL};
use crate::settings::Config;
use crate::source::{Recipe, Source};
use crate::tree::{Node, Value};
use crate::value::{Kind, Listeners, Size};
use crate::{app, file};

impl Config {
    /// Loads the TOML file at `path` over the defaults, and `CORELOOP_*` variables over that.
    /// `RUST_LOG` applies if neither sets `log.level`.
    ///
    /// # Errors
    ///
    /// If the file can't be read, or a key is unknown, or a value is invalid. Keys in `[app]`
    /// count as unknown: [`Config::load_with`] reads those.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::load_with(path).map(|(config, ())| config)
    }

    /// Like [`Config::load`], and also deserializes the `[app]` table into your own type.
    ///
    /// A missing table is an empty one. `CORELOOP_APP__KEY` sets its `key`.
    ///
    /// ```no_run
    /// #[derive(serde::Deserialize)]
    /// struct App {
    ///     greeting: String,
    /// }
    ///
    /// let (config, app) = coreloop_config::Config::load_with::<App>("server.toml")?;
    /// # Ok::<(), coreloop_config::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`Config::load`], and if `[app]` does not fit `A` or has a key that `A` lacks.
    pub fn load_with<A: DeserializeOwned>(path: impl AsRef<Path>) -> Result<(Self, A), Error> {
        let (config, app, _) = Recipe::new::<A>(Some(path.as_ref()), &[]).load()?;
        Ok((config, app))
    }

    /// Like `text.parse()`, and also deserializes the `[app]` table into your own type.
    ///
    /// ```
    /// #[derive(serde::Deserialize)]
    /// struct App {
    ///     greeting: String,
    /// }
    ///
    /// let (config, app) = coreloop_config::Config::parse_with::<App>("app.greeting = 'hi'")?;
    /// assert_eq!(app.greeting, "hi");
    /// assert_eq!(config.app::<App>()?.greeting, "hi");
    /// # Ok::<(), coreloop_config::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`Config::load_with`].
    pub fn parse_with<A: DeserializeOwned>(text: &str) -> Result<(Self, A), Error> {
        let mut layers = Layers::from_file(file::parse(text, None)?)?;
        let (mut config, app) = layers.finish()?;
        config.source = Source::of_text(layers.app);
        Ok((config, app))
    }

    /// Checks settings that were built or changed in code. Loaded ones are already valid.
    ///
    /// # Errors
    ///
    /// For any value that a settings file could not hold.
    pub fn validate(&self) -> Result<(), Error> {
        // Printing each value and reading it back applies the very rules that files obey.
        let mut layers = Layers::new(Place::Code);
        for key in KEYS {
            let node = Node::built(key.path, (key.get)(self));
            layers.set(key, &node)?;
            // Reading trims text, but the server gets it as it is.
            if (key.get)(&layers.config).to_string() != node.value.to_string() {
                return Err(node.error(format_args!("remove the outer spaces in {}", node.value)));
            }
        }
        layers.check_write_limits()
    }
}

/// Reads TOML text over the defaults. The environment is left out.
impl FromStr for Config {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse_with(text).map(|(config, ())| config)
    }
}

/// The settings so far.
pub(crate) struct Layers {
    config: Config,
    /// The keys that were set, oldest first.
    history: Vec<(&'static str, Place)>,
    pub(crate) app: Node,
}

impl Layers {
    /// The defaults, the file if there is one, and the environment.
    pub(crate) fn load(path: Option<&Path>) -> Result<Self, Error> {
        let mut layers = match path {
            Some(path) => Self::from_file(file::read(path)?)?,
            None => Self::new(Place::Code),
        };
        for variable in environment::read(std::env::vars_os())? {
            match variable {
                Variable::Setting(key, node) => layers.set(key, &node)?,
                Variable::App(keys, node) => app::insert(&mut layers.app, &keys, node)?,
                Variable::Unknown(warning) => layers.config.warnings.0.push(warning),
            }
        }
        layers.fall_back_to_rust_log()?;
        Ok(layers)
    }

    fn fall_back_to_rust_log(&mut self) -> Result<(), Error> {
        if self.history.iter().any(|&(key, _)| key == LOG_LEVEL) {
            return Ok(());
        }
        match environment::rust_log() {
            Some(Ok(node)) => self.set(Key::find(LOG_LEVEL).expect("a key"), &node)?,
            Some(Err(warning)) => self.config.warnings.0.push(warning),
            None => {}
        }
        Ok(())
    }

    pub(crate) fn set(&mut self, key: &Key, node: &Node) -> Result<(), Error> {
        self.history.push((key.path, node.place.clone()));
        (key.set)(&mut self.config, node)
    }

    /// Runs the checks that must wait for the last layer.
    pub(crate) fn finish<A: DeserializeOwned>(&mut self) -> Result<(Config, A), Error> {
        self.check_write_limits()?;
        let app = app::deserialize(&mut self.app, &mut self.config.warnings.0)?;
        Ok((self.config.clone(), app))
    }

    /// `place` is where a key that is missing from `[app]` should have been.
    fn new(place: Place) -> Self {
        Self {
            config: Config::default(),
            history: Vec::new(),
            app: Node::empty_table(place, APP),
        }
    }

    fn from_file(root: Node) -> Result<Self, Error> {
        let mut layers = Self::new(root.place.clone());
        layers.add_table(root)?;
        Ok(layers)
    }

    fn add_table(&mut self, mut table: Node) -> Result<(), Error> {
        let known = keys::names_in(&table.key);
        conform(&mut table, &known, &mut self.config.warnings.0)?;
        for mut node in table.into_children() {
            if node.key == Listeners::KEY {
                self.conform_listeners(&mut node)?;
            }
            match Key::find(&node.key) {
                Some(key) => self.set(key, &node)?,
                None if node.key == APP => self.app = node,
                None => self.add_table(node)?,
            }
        }
        Ok(())
    }

    /// Covers `[listen]` as well as `[[listen]]`.
    fn conform_listeners(&mut self, node: &mut Node) -> Result<(), Error> {
        match &mut node.value {
            Value::Table(_) => conform(node, Listeners::FIELDS, &mut self.config.warnings.0),
            Value::List(items) => items.iter_mut().try_for_each(|item| {
                item.key.clone_from(&node.key);
                self.conform_listeners(item)
            }),
            _ => Ok(()),
        }
    }

    fn check_write_limits(&self) -> Result<(), Error> {
        const LOW: &str = "limits.write_high_water";
        const HIGH: &str = "limits.max_write_buffer";
        let limits = &self.config.limits;
        if limits.write_high_water <= limits.max_write_buffer {
            return Ok(());
        }
        let last = self
            .history
            .iter()
            .rfind(|(key, _)| [LOW, HIGH].contains(key));
        let place = last.map_or(&Place::Code, |(_, place)| place);
        Err(place.error(format_args!(
            "{LOW} ({}) exceeds {HIGH} ({}); lower the first or raise the second",
            Size.print(&limits.write_high_water),
            Size.print(&limits.max_write_buffer),
        )))
    }
}
