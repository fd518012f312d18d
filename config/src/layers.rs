//! Applying the file, the variables and the flags over the defaults, in that order.

use std::path::Path;

use crate::environment::{self, Variable};
use crate::error::{Error, Place};
use crate::key_names::{normalize, normalize_listeners};
use crate::keys::all::{find_key, names_in};
use crate::keys::key::{APP, Key, LOG_LEVEL};
use crate::listen::Listeners;
use crate::settings::Config;
use crate::tree::Node;
use crate::{app, file, write_limits};

/// The settings after the layers that have been applied so far.
pub(crate) struct Layers {
    config: Config,
    /// The values that were set, oldest first.
    history: Vec<Node>,
    app: Node,
}

impl Layers {
    /// The defaults. An error about a key that is missing from `[app]` points to `place`.
    pub(crate) fn new(place: Place) -> Self {
        Self {
            config: Config::default(),
            history: Vec::new(),
            app: Node::empty_table(place, APP),
        }
    }

    /// The defaults, and a parsed file over them.
    pub(crate) fn from_file(root: Node) -> Result<Self, Error> {
        let mut layers = Self::new(root.place.clone());
        layers.add_table(root)?;
        Ok(layers)
    }

    /// All layers. `flags` are keys and their text.
    pub(crate) fn load(
        path: Option<&Path>,
        flags: &[(&'static str, String)],
    ) -> Result<Self, Error> {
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
        for (name, text) in flags {
            let key = find_key(name).expect("flags are named after keys");
            layers.set(key, &Node::new(Place::Flag(name), name, text.as_str()))?;
        }
        layers.fall_back_to_rust_log()?;
        Ok(layers)
    }

    pub(crate) fn set(&mut self, key: &Key, node: &Node) -> Result<(), Error> {
        self.history.push(node.clone());
        (key.set)(&mut self.config, node)
    }

    pub(crate) fn config(&self) -> &Config {
        &self.config
    }

    /// Runs the checks that must wait for the last layer. Returns the settings and `[app]`.
    pub(crate) fn finish(self) -> Result<(Config, Node), Error> {
        write_limits::check(&self.config, &self.history)?;
        Ok((self.config, self.app))
    }

    fn add_table(&mut self, mut table: Node) -> Result<(), Error> {
        let known = names_in(&table.key);
        normalize(&mut table, &known, &mut self.config.warnings.0)?;
        for mut node in table.into_children() {
            if node.key == Listeners::KEY {
                normalize_listeners(&mut node)?;
            }
            match find_key(&node.key) {
                Some(key) => self.set(key, &node)?,
                None if node.key == APP => self.app = node,
                None => self.add_table(node)?,
            }
        }
        Ok(())
    }

    fn fall_back_to_rust_log(&mut self) -> Result<(), Error> {
        if self.history.iter().any(|node| node.key == LOG_LEVEL) {
            return Ok(());
        }
        match environment::rust_log() {
            Some(Ok(node)) => self.set(find_key(LOG_LEVEL).expect("a known key"), &node)?,
            Some(Err(warning)) => self.config.warnings.0.push(warning),
            None => {}
        }
        Ok(())
    }
}
