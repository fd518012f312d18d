//! Loading, reloading and validating a [`Config`].

use std::path::{self, Path};
use std::str::FromStr;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use crate::error::{Error, Place};
use crate::keys::all::keys;
use crate::keys::key::APP;
use crate::layers::Layers;
use crate::settings::Config;
use crate::source::{CheckApp, Inputs, Loaded, Source};
use crate::tree::Node;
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
    /// ```
    /// #[derive(serde::Deserialize)]
    /// struct App {
    ///     greeting: String,
    /// }
    ///
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("server.toml");
    /// std::fs::write(&path, "app.greeting = 'hi'")?;
    /// let (config, app) = coreloop_config::Config::load_with::<App>(&path)?;
    /// assert_eq!(app.greeting, "hi");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`Config::load`], and if `[app]` does not fit `A` or has a key that `A` lacks.
    pub fn load_with<A: DeserializeOwned>(path: impl AsRef<Path>) -> Result<(Self, A), Error> {
        let inputs = Inputs {
            file: Some(path.as_ref().into()),
            flags: Vec::new(),
            check_app: type_check::<A>(),
        };
        load(inputs, app::deserialize)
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
        let (mut config, mut table) = Layers::from_file(file::parse(text, None)?)?.finish()?;
        let app = app::deserialize(&mut table, &mut config.warnings.0)?;
        config.source = Source::new(Loaded {
            inputs: None,
            values: Vec::new(),
            app: table,
        });
        Ok((config, app))
    }

    /// Loads these settings again: from the same file, variables and flags, and with the same type
    /// and check for `[app]`. A key that the program has changed keeps that value. Settings that
    /// were not loaded come back as they are.
    ///
    /// ```
    /// # use coreloop_config::*;
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("server.toml");
    /// std::fs::write(&path, "limits.max_frame = 1000")?;
    /// let config = Config::load(&path)?;
    /// std::fs::write(&path, "limits.max_frame = 2000")?;
    /// assert_eq!(config.reload()?.limits.max_frame, 2000);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`Config::load_with`].
    pub fn reload(&self) -> Result<Self, Error> {
        let Some(Loaded {
            inputs: Some(inputs),
            values: loaded_values,
            ..
        }) = self.source.loaded()
        else {
            return Ok(self.clone());
        };
        let (mut config, mut app) =
            Layers::load(inputs.file.as_deref(), &inputs.flags)?.finish()?;
        (inputs.check_app)(&mut app, &mut config.warnings.0)?;
        let mut values = Vec::new();
        for (key, loaded) in keys().zip(loaded_values) {
            let present = (key.get)(self);
            let follows_file = loaded.as_ref() == Some(&present.to_string());
            values.push(follows_file.then(|| (key.get)(&config).to_string()));
            if !follows_file {
                (key.set)(&mut config, &Node::from_code(key.path, present))?;
            }
        }
        config.source = Source::new(Loaded {
            inputs: Some(inputs.clone()),
            values,
            app,
        });
        config.validate().map(|()| config)
    }

    /// The `[app]` table that was loaded with these settings, in your own type.
    ///
    /// # Errors
    ///
    /// If the table does not fit `A`.
    pub fn app<A: DeserializeOwned>(&self) -> Result<A, Error> {
        let mut table = match self.source.loaded() {
            Some(loaded) => loaded.app.clone(),
            None => Node::empty_table(Place::Code, APP),
        };
        app::deserialize(&mut table, &mut Vec::new())
    }

    /// Checks settings that were built or changed in code. Loaded ones are already valid.
    ///
    /// # Errors
    ///
    /// For any value that a settings file could not hold.
    pub fn validate(&self) -> Result<(), Error> {
        // Printing each value and reading it back applies the same rules as for a file.
        let mut layers = Layers::new(Place::Code);
        for key in keys() {
            let node = Node::from_code(key.path, (key.get)(self));
            layers.set(key, &node)?;
            // Reading trims text, but the server would get the untrimmed value.
            if (key.get)(layers.config()).to_string() != node.value.to_string() {
                return Err(node.error(format_args!("remove the outer spaces in {}", node.value)));
            }
        }
        layers.finish().map(drop)
    }
}

/// Reads TOML text over the defaults. The environment is left out.
impl FromStr for Config {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse_with(text).map(|(config, ())| config)
    }
}

/// Loads all layers, and returns the settings with what `read_app` makes of `[app]`.
pub(crate) fn load<A>(
    mut inputs: Inputs,
    read_app: impl FnOnce(&mut Node, &mut Vec<String>) -> Result<A, Error>,
) -> Result<(Config, A), Error> {
    let (mut config, mut table) = Layers::load(inputs.file.as_deref(), &inputs.flags)?.finish()?;
    let app = read_app(&mut table, &mut config.warnings.0)?;
    // The program may change its directory before it reloads.
    inputs.file = inputs
        .file
        .map(|file| path::absolute(&file).unwrap_or(file));
    let values = keys().map(|key| Some((key.get)(&config).to_string()));
    config.source = Source::new(Loaded {
        inputs: Some(inputs),
        values: values.collect(),
        app: table,
    });
    crate::load_hook::call(&config);
    Ok((config, app))
}

/// Checks only that `[app]` fits `A`.
pub(crate) fn type_check<A: DeserializeOwned>() -> CheckApp {
    // Unlike a closure, a function pointer is `'static` even if `A` is not.
    let check: fn(&mut Node, &mut Vec<String>) -> Result<(), Error> =
        |table, warnings| app::deserialize::<A>(table, warnings).map(drop);
    Arc::new(check)
}
