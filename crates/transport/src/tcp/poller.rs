//! An epoll set.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

pub use rustix::event::epoll::EventFlags as Interest;
use rustix::event::{Timespec, epoll};

/// It is level-triggered, and itself readable while any member is ready.
pub struct Poller(OwnedFd);

const EVENTS_A_LOOK: usize = 64;

impl Poller {
    pub fn new() -> io::Result<Self> {
        let _stdio = ferry_bootstrap::stdio::reserve();
        Ok(Self(epoll::create(epoll::CreateFlags::CLOEXEC)?))
    }

    pub fn add(&self, member: impl AsFd, id: u32, interest: Interest) -> io::Result<()> {
        Ok(epoll::add(&self.0, member, epoll::EventData::new_u64(id.into()), interest)?)
    }

    pub fn change(&self, member: impl AsFd, id: u32, interest: Interest) -> io::Result<()> {
        Ok(epoll::modify(&self.0, member, epoll::EventData::new_u64(id.into()), interest)?)
    }

    /// Stops watching a member. Closing it is not enough, since a forked child may hold it open.
    pub fn remove(&self, member: impl AsFd) {
        // It fails only for what is not a member.
        let _ = epoll::delete(&self.0, member);
    }

    /// Some of the members that are ready now. Those left out come first the next time.
    #[inline]
    pub fn ready(&self, found: &mut Vec<(u32, Interest)>) {
        let mut events = [MaybeUninit::uninit(); EVENTS_A_LOOK];
        found.clear();
        if let Ok((events, _)) = epoll::wait(&self.0, &mut events, Some(&Timespec::default())) {
            found.extend(events.iter().map(|event| ({ event.data }.u64() as u32, event.flags)));
        }
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
