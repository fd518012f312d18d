//! The services that a server is given, and which listeners each is for.

use super::callbacks::Service;
use super::context::Worker;
use super::driver::CallbackDriver;
use crate::conn::ServiceId;
use crate::error::{Error, Result};
use crate::sys::AnyBox;
use crate::worker::state::{Driver, WorkerContext};
use crate::worker::thread::{MakeService, Routing};
use coreloop_config::Listen;
use std::collections::BTreeSet;
use std::io;

/// The listeners that a service is for.
#[derive(Debug, PartialEq)]
pub(crate) enum Listeners {
    None,
    Named(String),
    /// Those that no other service has named.
    Others,
}

/// `M` is how the services' factories are kept, which decides whether they can change threads.
pub(crate) struct ServiceRegistry<M: ?Sized = dyn MakeService + Send + Sync> {
    entries: Vec<(Listeners, &'static dyn Driver, Box<M>)>,
    pub(crate) hosts_tokio: bool,
}

impl ServiceRegistry {
    pub(crate) fn add<S: Service>(
        &mut self,
        listeners: Listeners,
        make: impl Fn(&mut Worker<S>) -> Result<S> + Send + Sync + 'static,
    ) -> ServiceId {
        self.push::<S>(listeners, Box::new(erase(make)))
    }
}

#[cfg(feature = "testing")]
impl<'a> ServiceRegistry<dyn MakeService + 'a> {
    /// Like `add`, for a test server, whose factory may borrow from the test.
    pub(crate) fn add_local<S: Service>(
        &mut self,
        listeners: Listeners,
        make: impl Fn(&mut Worker<S>) -> Result<S> + 'a,
    ) {
        self.push::<S>(listeners, Box::new(erase(make)));
    }
}

fn erase<S: Service>(
    make: impl Fn(&mut Worker<S>) -> Result<S>,
) -> impl Fn(&mut WorkerContext, ServiceId) -> Result<AnyBox> {
    move |w, id| Ok(AnyBox::new(make(&mut Worker::new(w, id))?))
}

impl<M: MakeService + ?Sized> ServiceRegistry<M> {
    pub(crate) fn new() -> Self {
        Self {
            entries: Vec::new(),
            hosts_tokio: false,
        }
    }

    fn push<S: Service>(&mut self, listeners: Listeners, make: Box<M>) -> ServiceId {
        (self.entries).push((listeners, CallbackDriver::<S>::SHARED, make));
        (self.entries.len() - 1) as ServiceId
    }

    pub(crate) fn make(&self, w: &mut WorkerContext, id: ServiceId) -> Result<AnyBox> {
        (self.entries[usize::from(id)].2)(w, id)
    }

    /// Finds the service of each listener. It fails unless every name on either side has its match.
    pub(crate) fn route(&self, listen: &[Listen]) -> Result<Routing, Error> {
        let by_listener = self.check_services(listen).and_then(|()| {
            let services = listen.iter().map(|one| self.service_for(&one.name));
            services.collect()
        });
        let refuse =
            |why| Error::cannot("match the services to the listeners")(io::Error::other(why));
        Ok(Routing {
            by_listener: by_listener.map_err(refuse)?,
            hosts_tokio: self.hosts_tokio,
            #[cfg(feature = "upgrade")]
            names: self.names_in_upgrades(),
            drivers: self.entries.iter().map(|&(_, driver, _)| driver).collect(),
        })
    }

    /// A type's name may change between builds. So a service goes by its listeners, or else by its
    /// position among those without one that have opted in.
    #[cfg(feature = "upgrade")]
    fn names_in_upgrades(&self) -> std::sync::Arc<[String]> {
        let mut without_listener = 0;
        let name = |(listeners, driver, _): &(_, &dyn Driver, _)| match listeners {
            Listeners::Named(name) => format!("on:{name}"),
            Listeners::Others => "run".into(),
            Listeners::None => {
                without_listener += usize::from(driver.upgrade().are_any());
                format!("service:{without_listener}")
            }
        };
        self.entries.iter().map(name).collect()
    }

    fn check_services(&self, listen: &[Listen]) -> Result<(), String> {
        if self.entries.len() > usize::from(ServiceId::MAX) + 1 {
            return Err("a server has at most 255 services".into());
        }
        let (listeners, mut seen) = (listen.iter().map(|one| &*one.name), BTreeSet::new());
        for name in self.names() {
            if !listeners.clone().any(|listener| listener == name) {
                return Err(format!(
                    "there is a service for {name:?}, but no [[listen]] has that name; the settings have {}",
                    list(listeners)
                ));
            } else if !seen.insert(name) {
                return Err(format!("there are two services for {name:?}"));
            }
        }
        Ok(())
    }

    fn service_for(&self, name: &str) -> Result<ServiceId, String> {
        let position = |wanted| self.entries.iter().position(|entry| entry.0 == wanted);
        let found = position(Listeners::Named(name.into())).or_else(|| position(Listeners::Others));
        found.map(|id| id as ServiceId).ok_or_else(|| {
            let names = list(self.names());
            format!("the [[listen]] named {name:?} has no service; there are services for {names}")
        })
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().filter_map(|entry| match &entry.0 {
            Listeners::Named(name) => Some(&**name),
            _ => None,
        })
    }
}

fn list<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let quoted: BTreeSet<_> = names.map(|name| format!("{name:?}")).collect();
    match quoted.is_empty() {
        true => "no listener".into(),
        false => Vec::from_iter(quoted).join(", "),
    }
}
