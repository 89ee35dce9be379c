//! What the links between hosts have in common.

mod closing;
mod directory;
mod locality;
pub(crate) mod outage;

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

pub(crate) use closing::ClosingWarning;
pub use directory::Directory;
pub(crate) use directory::{Card, Contact, Contacts, Profile, name_of};
use ferry_bootstrap::Bootstrap;
use ferry_protocol::{Link, PeerId};
use ferry_settings::{Settings, Transport};
pub(crate) use locality::Locality;

use crate::{Host, Memory};

/// A link between hosts. It is opened, gives its card, learns the others', and only then carries anything.
///
/// Some thread polls it a few times a second at the least, so it needs no timer for its time-outs.
pub(crate) trait Network: Link<Buffer = Memory> + Sized {
    /// Opens it, or gives `None` where the machine has nothing of this kind. An error names the cause and the fix: it
    /// stops the job if the transport was asked for by name, and is otherwise shown if the job then uses TCP.
    fn open(place: &Place<'_>) -> io::Result<Option<Self>>;

    fn card(&self) -> Card;

    fn learn(&mut self, directory: Arc<Directory>);

    /// Whether it should carry the traffic with a peer that has it open too. It is asked before
    /// anything is sent, though packets may have come already. Both ends must give the same answer.
    fn reaches(&mut self, peer: PeerId, contact: &Contact) -> bool;

    /// Makes [`descriptor`](Self::descriptor) readable at the next event. One more poll follows, and then
    /// sleep, unless the answer is `false`.
    fn arm(&mut self) -> bool;

    /// What to sleep on, for the link's whole life. A poll that finds nothing to do must leave it unreadable.
    fn descriptor(&self) -> BorrowedFd<'_>;

    /// Readable, along with the descriptor, when the link has held something back and needs a poll at once.
    fn alarm(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// The peers whose hosts are not yet known to have all that it has accepted, leaving out those that have failed.
    /// A link that learns of delivery only by asking asks now. No descriptor need announce an answer.
    fn unconfirmed(&mut self) -> Vec<PeerId>;

    /// Stops using a peer that has died, or been declared dead. A later poll reports every piece and one-sided operation
    /// that it held, and nothing more from that peer reaches a buffer.
    fn abandon(&mut self, peer: PeerId);

    /// Whether an adapter moves its bytes with no help from the kernel's network stack.
    fn is_rdma(&self) -> bool;

    /// Whether large messages would be slower with no registration cache.
    fn wants_cache(&self) -> bool {
        false
    }

    /// This host's device for a rail that has carried something.
    fn rail_name(&self, peer: PeerId, rail: usize) -> String;

    /// The devices that a job across hosts would use, and those that it would pass over.
    fn devices(&self, settings: &Settings) -> io::Result<Vec<Device>>;

    /// Ends it once every rank has finished, so nothing more need be delivered. It is not polled again.
    fn close(&mut self);
}

/// What a network is told when it opens.
pub(crate) struct Place<'a> {
    pub settings: &'a Settings,
    pub bootstrap: &'a dyn Bootstrap,
    pub host: &'a Arc<Host>,
}

/// A network interface, an RDMA port, or a facility of the kernel.
pub struct Device {
    pub name: String,
    pub is_usable: bool,
    /// What it is, or else why it is left out and the fix.
    pub detail: String,
}

impl Place<'_> {
    pub fn is_named(&self, transport: Transport) -> bool {
        self.settings.transports().is_some_and(|named| named.contains(&transport))
    }

    pub fn allows(&self, transport: Transport) -> bool {
        self.settings.transports().is_none() || self.is_named(transport)
    }

    /// Whether the job runs on one host. It must then stay off the machine's outside addresses.
    pub fn is_one_host(&self) -> bool {
        self.host.size() == self.bootstrap.size() as usize
    }

    /// Has rank 0 name the settings that a job with these networks does not use. A spawned job does not repeat that.
    pub fn warn_of_unused_settings(&self, networks: impl Iterator<Item = Transport>) {
        let used: Vec<_> =
            self.allows(Transport::Shm).then_some(Transport::Shm).into_iter().chain(networks).collect();
        if self.bootstrap.rank() == 0 && self.bootstrap.identity().parent.is_none() && !used.is_empty() {
            self.settings.without_effect(&used).iter().for_each(|warning| warn(warning));
        }
    }
}

pub(crate) fn warn(warning: &str) {
    let _ = io::Write::write_all(&mut io::stderr(), format!("ferry: warning: {warning}\n").as_bytes());
}
