//! The listening sockets: binding them, and dividing them among the threads.

use super::acceptor::Listener;
use super::inherited::{self, BoundBy, Inherited};
use super::socket_file::SocketFile;
use crate::error::Error;
use crate::net::activated;
use crate::net::address::Address;
use crate::net::listener_id::ListenerId;
use crate::net::sockets;
use crate::net::udp::{Reads, UdpSocket};
use crate::sys;
use coreloop_config::{Config, Listen, Target};
use socket2::Socket;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;
use tracing::warn;

/// The admin endpoint's name among the listeners, and so its `FileDescriptorName`.
const ADMIN: &str = "admin";
/// The time that handshakes get to finish before a listener closes: longer than a round trip to a
/// load balancer.
const HANDSHAKE_GRACE: Duration = Duration::from_millis(25);

#[derive(Default)]
pub(crate) struct ListenerSet {
    /// The settings' listeners, and after them the admin endpoint's.
    entries: Vec<Listen>,
    admin: Option<usize>,
    groups: Vec<Group>,
    /// Until the start is complete, the old process's sockets that the settings no longer have.
    unused: Vec<Inherited>,
    /// The old process's TCP listeners whose place an overlapping address has taken, each with its
    /// entry. They get no new clients, but their backlogs may have some.
    retired: Vec<(usize, Arc<Socket>)>,
}

/// The sockets of one address. Several sockets make a `SO_REUSEPORT` group.
struct Group {
    entry: usize,
    address: Address,
    sockets: Vec<Arc<Socket>>,
    bound_by: BoundBy,
    file: Option<SocketFile>,
}

impl ListenerSet {
    /// Opens at least one socket for each address, and binds only the addresses that are not
    /// `inherited`.
    pub(crate) fn open(config: &Config, inherited: Vec<Inherited>) -> Result<Self, Error> {
        let admin = config
            .admin
            .address
            .iter()
            .map(|address| Listen::new(ADMIN, address));
        let entries: Vec<_> = config.listen.iter().cloned().chain(admin).collect();
        let admin = config.admin.address.as_ref().map(|_| config.listen.len());
        let (assigned, unused) = inherited::assign(inherited, &entries, config.listen.len())?;
        let mut this = Self {
            entries: entries.clone(),
            admin,
            unused,
            ..Self::default()
        };
        for (entry, (Listen { address, mode, .. }, sockets)) in
            entries.iter().zip(assigned).enumerate()
        {
            let bound = match address.parse()? {
                _ if !sockets.is_empty() => sockets
                    .into_iter()
                    .try_for_each(|socket| this.adopt(entry, socket)),
                Target::Tcp(host) => {
                    bind_host(&host, |address| this.bind(entry, &Address::Tcp(address)))
                }
                Target::Udp(host) => {
                    bind_host(&host, |address| this.bind(entry, &Address::Udp(address)))
                }
                Target::Unix(path) => this.bind_unix(entry, &path, *mode),
                _ => Err(io::ErrorKind::Unsupported.into()),
            };
            bound.map_err(Error::cannot(format_args!("listen on {address}")))?;
        }
        Ok(this)
    }

    /// Binds without `SO_REUSEPORT`, with which the socket would join another server's group
    /// instead of failing. Returns the port.
    fn bind(&mut self, entry: usize, address: &Address) -> io::Result<u16> {
        let in_the_way = |old: &&Inherited| inherited::overlap(&old.address, address);
        let socket = match &Vec::from_iter(self.unused.iter().filter(in_the_way))[..] {
            [] => sockets::listen(address, false)?,
            old => bind_beside(old, address)?,
        };
        let address = Address::of_socket(&socket)?;
        let port = address.socket_addr().map_or(0, |address| address.port());
        self.groups.push(Group {
            entry,
            address,
            sockets: vec![socket.into()],
            bound_by: BoundBy::ThisProcess,
            file: None,
        });
        Ok(port)
    }

    fn bind_unix(&mut self, entry: usize, path: &Path, mode: Option<u32>) -> io::Result<()> {
        let address = sockets::unix_address(path)?;
        let socket = sockets::stream(&address)?;
        let file = match address.as_pathname() {
            Some(path) => Some(SocketFile::bind(&socket, path, mode)?),
            None => socket.bind(&address).map(|()| None)?,
        };
        socket.listen(sockets::BACKLOG)?;
        let address = Address::Unix(path.into());
        self.groups.push(Group {
            entry,
            address,
            sockets: vec![socket.into()],
            bound_by: BoundBy::ThisProcess,
            file,
        });
        Ok(())
    }

    fn adopt(
        &mut self,
        entry: usize,
        Inherited {
            socket,
            address,
            bound_by,
            ..
        }: Inherited,
    ) -> io::Result<()> {
        match bound_by {
            BoundBy::Systemd => activated::prepare(&socket, &address)?,
            _ => sockets::prepare_listener(&socket, &address)?,
        }
        // Sockets on different devices can have the same address, yet each has its own clients.
        let device = socket.device().ok();
        let is_its_group = |group: &&mut Group| {
            group.address == address && group.sockets[0].device().ok() == device
        };
        match self.groups.iter_mut().find(is_its_group) {
            Some(group) => group.sockets.push(socket.into()),
            None => self.groups.push(Group {
                entry,
                address,
                sockets: vec![socket.into()],
                bound_by,
                file: None,
            }),
        }
        Ok(())
    }

    /// Adds sockets until each acceptor and each reader of datagrams has its own, where the kernel
    /// allows. Call this only when the start is sure to succeed: the kernel sends clients to a new
    /// socket at once, and those are lost if the socket closes.
    pub(crate) fn complete(&mut self, acceptors: usize, workers: usize) {
        self.retire_unused();
        for group in &mut self.groups {
            match group.address {
                Address::Unix(ref path) if group.bound_by == BoundBy::Predecessor => {
                    group.file = SocketFile::adopt(path, self.entries[group.entry].mode).ok();
                }
                Address::Unix(_) => {}
                _ if self.admin == Some(group.entry) => {}
                // Workers that share a TCP listener all accept from it, so a failure costs little.
                Address::Tcp(_) => _ = group.grow(acceptors),
                // Every socket on such an address would get a copy of every datagram.
                Address::Udp(address) if sys::is_group_address(address.ip()) => {
                    group.sockets.truncate(1)
                }
                Address::Udp(_) => {
                    if let Err(error) = group.grow(workers) {
                        let cure = (group.bound_by == BoundBy::Systemd)
                            .then_some("leave the address out of the socket unit");
                        warn!(
                            address = %group.address, readers = group.sockets.len(), %error, cure,
                            "not every worker reads this UDP address, as it can get no more sockets"
                        );
                    }
                }
            }
        }
    }

    /// Removes the files of the Unix listeners that an upgrade has dropped, and lets each address
    /// that overlaps an old one take its place.
    fn retire_unused(&mut self) {
        for old in std::mem::take(&mut self.unused) {
            let mut heirs = (self.groups.iter())
                .filter(|group| inherited::overlap(&old.address, &group.address))
                .peekable();
            match (&old.address, heirs.peek().map(|group| group.entry)) {
                (Address::Unix(path), _) => SocketFile::remove(&old.socket, path),
                (Address::Tcp(_), Some(entry)) => {
                    let _ = old.socket.set_reuse_port(true); // `bind_beside` has done this before.
                    self.retired.push((entry, old.socket.into()));
                }
                (_, Some(_)) => _ = old.socket.set_reuse_port(true),
                (_, None) => {}
            }
        }
        if self.retired.is_empty() {
            return;
        }
        for Group {
            address, sockets, ..
        } in &self.groups
        {
            if matches!(address, Address::Tcp(_))
                && sockets[0].is_listener().is_ok_and(|listens| !listens)
                && let Err(error) = sockets[0].listen(sockets::BACKLOG)
            {
                return tracing::error!(%address, %error, "cannot listen; the old address stays in use");
            }
        }
        for (_, socket) in &self.retired {
            if let Err(error) = sockets::refuse_new_clients(socket) {
                warn!(%error, "the old address of a listener stays in use");
            }
        }
    }

    pub(crate) fn addresses(&self) -> Vec<Address> {
        self.service_groups()
            .map(|group| group.address.clone())
            .collect()
    }

    pub(crate) fn admin_address(&self) -> Option<Address> {
        self.admin_groups()
            .next()
            .map(|group| group.address.clone())
    }

    /// The listeners for one of `count` acceptors.
    pub(crate) fn listeners(&self, acceptor: usize, count: usize) -> Vec<Listener> {
        let streams = self
            .service_groups()
            .filter(|group| !matches!(group.address, Address::Udp(_)));
        let listeners = |group: &Group| {
            let (entry, is_activated) = (group.entry, group.bound_by == BoundBy::Systemd);
            group
                .share(acceptor, count)
                .into_iter()
                .map(move |socket| Listener::new(socket, entry, is_activated))
        };
        let retired = (self.retired.iter())
            .filter(|(entry, _)| acceptor == 0 && self.admin != Some(*entry))
            .map(|(entry, socket)| Listener::new(socket.clone(), *entry, false));
        streams.flat_map(listeners).chain(retired).collect()
    }

    /// The admin endpoint's listeners, which divide `spare_fds` reserved descriptors among them.
    pub(crate) fn admin_listeners(&self, spare_fds: usize) -> Vec<Listener> {
        let sockets = Vec::from_iter(self.admin_groups().flat_map(|group| group.share(0, 1)));
        let count = sockets.len();
        sockets
            .into_iter()
            .map(|socket| Listener::new(socket, 0, false).with_spare_fds(spare_fds.div_ceil(count)))
            .collect()
    }

    /// The UDP sockets for one of `count` workers. The list begins with one socket for each
    /// address, so that an address has the same index on all workers.
    pub(crate) fn datagrams(&self, worker: usize, count: usize) -> Vec<UdpSocket> {
        let groups = self
            .service_groups()
            .filter_map(|group| match group.address {
                Address::Udp(address) => Some((group, address)),
                _ => None,
            });
        let mut ranked = Vec::new();
        for ((group, address), route) in groups.zip(0..) {
            let listener = ListenerId::of(&self.entries, group.entry);
            let make = |socket| {
                let reads = if worker >= group.sockets.len() {
                    Reads::Nothing
                } else if Arc::ptr_eq(&socket, &group.sockets[0]) {
                    Reads::All
                } else {
                    Reads::Unicast
                };
                UdpSocket::new(socket, listener, address, route, reads)
            };
            ranked.extend(group.share(worker, count).into_iter().map(make).enumerate());
        }
        ranked.sort_by_key(|&(rank, _)| rank);
        ranked.into_iter().map(|(_, socket)| socket).collect()
    }

    /// Every socket, with its listener's name and who has bound it.
    pub(crate) fn exported_fds(&self) -> Vec<(Arc<Socket>, String, BoundBy)> {
        let each = |group: &Group| {
            let (name, bound_by) = (self.entries[group.entry].name.clone(), group.bound_by);
            group
                .sockets
                .clone()
                .into_iter()
                .map(move |socket| (socket, name.clone(), bound_by))
        };
        self.groups.iter().flat_map(each).collect()
    }

    /// Makes the TCP listeners that are about to close for good refuse new clients, and waits for
    /// handshakes under way. A client that connected between the last accept and the close would be
    /// reset, and a load balancer cannot retry such a request.
    pub(crate) fn refuse_new_clients(&self) {
        let closing = self.service_groups().filter(|group| {
            matches!(group.address, Address::Tcp(_)) && group.bound_by != BoundBy::Systemd
        });
        let sockets = closing.flat_map(|group| &group.sockets);
        if sockets
            .flat_map(|socket| sockets::refuse_new_clients(socket))
            .count()
            > 0
        {
            thread::sleep(HANDSHAKE_GRACE);
        }
    }

    /// Drops all sockets but the admin endpoint's.
    pub(crate) fn close_listeners(&mut self) {
        self.groups.retain(|group| self.admin == Some(group.entry));
        self.retired.clear();
    }

    /// Keeps the files of Unix sockets from being removed, as another process has the sockets now.
    pub(crate) fn leave_files(&mut self) {
        self.groups
            .iter_mut()
            .filter_map(|group| group.file.take())
            .for_each(SocketFile::leave);
    }

    fn service_groups(&self) -> impl Iterator<Item = &Group> {
        self.groups
            .iter()
            .filter(|group| self.admin != Some(group.entry))
    }

    fn admin_groups(&self) -> impl Iterator<Item = &Group> {
        self.groups
            .iter()
            .filter(|group| self.admin == Some(group.entry))
    }
}

impl Group {
    /// Adds sockets to the `SO_REUSEPORT` group until it has `wanted`.
    fn grow(&mut self, wanted: usize) -> io::Result<()> {
        if self.sockets.len() >= wanted {
            return Ok(());
        }
        let first = self.sockets[0].clone();
        let was_reusable = first.reuse_port()?;
        first.set_reuse_port(true)?;
        let grown = (self.sockets.len()..wanted).try_for_each(|_| {
            let socket = match self.bound_by {
                BoundBy::Systemd => activated::sibling(&first)?,
                _ => sockets::listen(&self.address, true)?,
            };
            self.sockets.push(socket.into());
            Ok(())
        });
        if self.sockets.len() == 1 {
            first.set_reuse_port(was_reusable)?; // Or another program could still join.
        }
        grown
    }

    /// The sockets for one of `count` threads. Every socket goes to some thread, since closing a
    /// socket would reset the clients in its backlog. If there are fewer sockets than threads,
    /// several threads get the same socket.
    fn share(&self, index: usize, count: usize) -> Vec<Arc<Socket>> {
        self.sockets
            .iter()
            .skip(index % self.sockets.len())
            .step_by(count)
            .cloned()
            .collect()
    }
}

/// Binds an address that overlaps those of `old` sockets, which the kernel allows while all have
/// `SO_REUSEPORT`. A TCP socket does not listen yet, as its clients would be lost if the start failed.
fn bind_beside(old: &[&Inherited], address: &Address) -> io::Result<Socket> {
    let mut changed = Vec::new();
    for Inherited { socket, .. } in old {
        if !socket.reuse_port()? {
            socket.set_reuse_port(true)?;
            changed.push(socket);
        }
    }
    let bound = sockets::bind(address, true);
    (changed.iter()).try_for_each(|socket| socket.set_reuse_port(false))?;
    bound
}

/// Binds each address of a host name, and skips those that this machine lacks, such as `::1` for
/// `localhost` without IPv6. `bind` returns the port that it got.
fn bind_host(host: &str, mut bind: impl FnMut(SocketAddr) -> io::Result<u16>) -> io::Result<()> {
    let mut addresses: Vec<_> = host.to_socket_addrs()?.collect();
    addresses.sort();
    addresses.dedup();
    let is_absent = |error: &io::Error| {
        matches!(
            error.raw_os_error(),
            Some(libc::EADDRNOTAVAIL | libc::EAFNOSUPPORT)
        )
    };
    let mut port = Err(io::ErrorKind::AddrNotAvailable.into());
    for mut address in addresses {
        if let Ok(port) = port {
            address.set_port(port);
        }
        match bind(address) {
            Err(error) if !is_absent(&error) => return Err(error),
            bound => port = port.or(bound),
        }
    }
    port.map(drop)
}
