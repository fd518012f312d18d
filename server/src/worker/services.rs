//! A worker's services and their sessions, kept without their types.

use crate::conn::{ListenerIndex, Missing, ServiceId};
use crate::sys::AnyBox;
use std::sync::Arc;

/// Sessions are allocated for this many neighbouring slots at once.
const PAGE: usize = 32;

/// `D` is how the worker calls a service.
pub(crate) struct Services<D> {
    slots: Vec<Slot<D>>,
    /// The service of each listener.
    routes: Arc<[ServiceId]>,
}

struct Slot<D> {
    driver: D,
    /// Absent while one of the service's callbacks runs, before it is built and after it has stopped.
    service: Option<AnyBox>,
    /// A `Sessions` of the service's session type.
    sessions: AnyBox,
    /// Absent until the service forwards a request, or is sent one.
    forwarder: Option<AnyBox>,
    has_stopped: bool,
}

impl<D: Copy> Services<D> {
    /// Takes each service's driver, and its empty [`Sessions`].
    pub(super) fn new(
        services: impl Iterator<Item = (D, AnyBox)>,
        routes: Arc<[ServiceId]>,
    ) -> Self {
        let slot = |(driver, sessions)| Slot {
            driver,
            service: None,
            sessions,
            forwarder: None,
            has_stopped: false,
        };
        Self {
            slots: services.map(slot).collect(),
            routes,
        }
    }

    /// In the order in which the services were added to the server.
    pub(crate) fn ids(&self) -> impl DoubleEndedIterator<Item = ServiceId> + Clone + use<D> {
        (0..self.slots.len()).map(|id| id as ServiceId)
    }

    /// The service that every server ends with. It has the connections that tasks open.
    #[inline]
    pub(crate) fn built_in(&self) -> ServiceId {
        (self.slots.len() - 1) as ServiceId
    }

    #[inline(always)]
    pub(crate) fn driver(&self, id: ServiceId) -> D {
        self.slots[usize::from(id)].driver
    }

    #[inline]
    pub(crate) fn of_listener(&self, listener: ListenerIndex) -> ServiceId {
        self.routes[usize::from(listener)]
    }

    /// Takes a service out for a callback, which can then borrow the worker beside it.
    #[inline(always)]
    pub(crate) fn take(&mut self, id: ServiceId) -> Result<AnyBox, Missing> {
        let slot = &mut self.slots[usize::from(id)];
        slot.service.take().ok_or(match slot.has_stopped {
            true => Missing::Gone,
            false => Missing::Busy,
        })
    }

    #[inline(always)]
    pub(crate) fn put(&mut self, id: ServiceId, service: AnyBox) {
        // The place is empty, and forgetting that value saves the code which would drop a service.
        std::mem::forget(self.slots[usize::from(id)].service.replace(service));
    }

    /// Whether a callback of the service can run now.
    pub(crate) fn is_present(&self, id: ServiceId) -> bool {
        self.slots[usize::from(id)].service.is_some()
    }

    #[inline(always)]
    pub(crate) fn forwarder(&mut self, id: ServiceId) -> &mut Option<AnyBox> {
        &mut self.slots[usize::from(id)].forwarder
    }

    /// Takes a service out for good.
    pub(super) fn remove(&mut self, id: ServiceId) -> Option<AnyBox> {
        self.slots[usize::from(id)].has_stopped = true;
        self.take(id).ok()
    }

    #[cfg(feature = "upgrade")]
    pub(super) fn replace_sessions(&mut self, id: ServiceId, sessions: AnyBox) -> AnyBox {
        std::mem::replace(&mut self.slots[usize::from(id)].sessions, sessions)
    }

    #[cfg(all(feature = "testing", feature = "upgrade"))]
    pub(crate) fn drop_all(&mut self) {
        self.ids().rev().for_each(|id| drop(self.remove(id)));
    }

    /// Panics unless `T` is the service's session type.
    #[inline(always)]
    pub(crate) fn sessions<T: 'static>(&mut self, id: ServiceId) -> &mut Sessions<T> {
        let sessions = self.slots[usize::from(id)].sessions.downcast_mut();
        sessions.expect("a service has one type of session")
    }
}

/// One service's sessions, by the slot of their connection. They are kept in pages, so that a
/// service with few connections pays little for the slots of the others.
pub(crate) struct Sessions<T>(Vec<Option<Box<[Option<T>; PAGE]>>>);

impl<T> Sessions<T> {
    pub(crate) fn new() -> Self {
        Self(Vec::new())
    }

    pub(crate) fn contains(&self, index: usize) -> bool {
        let page = self.0.get(index / PAGE).and_then(Option::as_ref);
        page.is_some_and(|page| page[index % PAGE].is_some())
    }

    #[inline(always)]
    pub(crate) fn take(&mut self, index: usize) -> Option<T> {
        self.0.get_mut(index / PAGE)?.as_mut()?[index % PAGE].take()
    }

    #[inline(always)]
    pub(crate) fn put(&mut self, index: usize, session: T) {
        match self.0.get_mut(index / PAGE) {
            Some(Some(page)) => page[index % PAGE] = Some(session),
            _ => self.put_in_new_page(index, session),
        }
    }

    #[cold]
    fn put_in_new_page(&mut self, index: usize, session: T) {
        let pages = self.0.len().max(index / PAGE + 1);
        self.0.resize_with(pages, || None);
        // Through a slice, as an array of large sessions could overflow the stack.
        let mut page: Box<[_]> = (0..PAGE).map(|_| None).collect();
        page[index % PAGE] = Some(session);
        self.0[index / PAGE] = page.try_into().ok();
    }
}
