//! Where settings came from, so that they can be loaded again.

use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use serde::de::DeserializeOwned;

use crate::app;
use crate::error::{Error, Place};
use crate::keys::{APP, KEYS, Key};
use crate::load::Layers;
use crate::settings::Config;
use crate::tree::Node;

/// It equals any other, as it is no setting. It is empty for settings that were made in code.
#[derive(Clone, Default)]
pub(crate) struct Source(Option<Arc<Loaded>>);

impl Source {
    pub(crate) fn of_text(app: Node) -> Self {
        Self(Some(Arc::new(Loaded {
            recipe: None,
            values: Vec::new(),
            app,
        })))
    }
}

struct Loaded {
    /// Text has none.
    recipe: Option<Recipe>,
    /// Each key as it was loaded, which shows what the program has changed since. `None` for one
    /// that it changed before an earlier reload, whatever the file has said since.
    values: Vec<Option<String>>,
    app: Node,
}

#[derive(Clone)]
pub(crate) struct Recipe {
    file: Option<PathBuf>,
    /// Keys and their text, in the order to apply them.
    flags: Vec<(&'static str, String)>,
    /// Fails as the program's type for `[app]` would.
    check_app: fn(&mut Layers) -> Result<Config, Error>,
}

impl Recipe {
    pub(crate) fn new<A: DeserializeOwned>(
        file: Option<&Path>,
        flags: &[(&'static str, String)],
    ) -> Self {
        Self {
            file: file.map(Into::into),
            flags: flags.into(),
            check_app: |layers| layers.finish::<A>().map(|(config, _)| config),
        }
    }

    /// Returns the settings, and `[app]` as `A` understood it.
    pub(crate) fn load<A: DeserializeOwned>(mut self) -> Result<(Config, A, Node), Error> {
        let mut layers = self.layers()?;
        let (mut config, app) = layers.finish()?;
        // The program may change its directory before it reloads.
        self.file = self.file.map(|file| path::absolute(&file).unwrap_or(file));
        config.source = self.into_source(
            KEYS.iter()
                .map(|key| Some((key.get)(&config).to_string()))
                .collect(),
            layers.app.clone(),
        );
        crate::load_hook::call(&config);
        Ok((config, app, layers.app))
    }

    fn layers(&self) -> Result<Layers, Error> {
        let mut layers = Layers::load(self.file.as_deref())?;
        for (name, text) in &self.flags {
            let key = Key::find(name).expect("flags are named after keys");
            layers.set(key, &Node::new(Place::Flag(name), name, text.as_str()))?;
        }
        Ok(layers)
    }

    fn into_source(self, values: Vec<Option<String>>, app: Node) -> Source {
        Source(Some(Arc::new(Loaded {
            recipe: Some(self),
            values,
            app,
        })))
    }
}

impl Config {
    /// Loads these settings again: from the same file, variables and flags, and with the same type
    /// for `[app]`. A key that the program has changed keeps that value. Settings that were not
    /// loaded come back as they are.
    ///
    /// # Errors
    ///
    /// As for [`Config::load_with`].
    pub fn reload(&self) -> Result<Self, Error> {
        let Some(Loaded {
            recipe: Some(recipe),
            values,
            ..
        }) = self.source.0.as_deref()
        else {
            return Ok(self.clone());
        };
        let mut layers = recipe.layers()?;
        let mut config = (recipe.check_app)(&mut layers)?;
        let mut reloaded = Vec::new();
        for (key, loaded) in KEYS.iter().zip(values) {
            let present = (key.get)(self);
            let follows_file = loaded.as_ref() == Some(&present.to_string());
            reloaded.push(follows_file.then(|| (key.get)(&config).to_string()));
            if !follows_file {
                (key.set)(&mut config, &Node::built(key.path, present))?;
            }
        }
        config.source = recipe.clone().into_source(reloaded, layers.app);
        config.validate().map(|()| config)
    }

    /// The `[app]` table that was loaded with these settings, in your own type.
    ///
    /// # Errors
    ///
    /// If it does not fit `A`.
    pub fn app<A: DeserializeOwned>(&self) -> Result<A, Error> {
        let loaded = self.source.0.as_ref().map(|loaded| loaded.app.clone());
        app::deserialize(
            &mut loaded.unwrap_or(Node::empty_table(Place::Code, APP)),
            &mut Vec::new(),
        )
    }
}

impl PartialEq for Source {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Source {}

/// `[app]` may hold secrets.
impl std::fmt::Debug for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0
            .as_ref()
            .and_then(|loaded| loaded.recipe.as_ref()?.file.as_ref())
            .fmt(f)
    }
}
