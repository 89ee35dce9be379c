//! Learns from the kernel, by userfaultfd, when addresses lose their pages.
//!
//! Memory is registered for write-protection and never protected, so no fault comes, only events. A thread
//! that unmaps waits until its event is read. The reader therefore never allocates, frees or locks, and lives
//! as long as the process.
//!
//! No change that has taken effect is missed. Until its event is read, the kernel refuses [`Unmaps::probe`].
//! The reader raises `reading` before it reads, and lowers it only once the change is in the ring.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::mm::{MapFlags, ProtFlags, UserfaultfdFlags, mmap_anonymous, munmap, userfaultfd};

use crate::spawn_without_signals;
use sys::*;

pub struct Unmaps {
    descriptor: OwnedFd,
    reading: AtomicBool,
    /// How many changes there have been. The ring holds the last [`RING`] of them.
    count: AtomicUsize,
    ring: [(AtomicUsize, AtomicUsize); RING],
}

const RING: usize = 512;

impl Unmaps {
    /// Starts to watch on first use. `None` where the kernel lacks what it takes, or a sandbox denies it.
    pub fn of_this_process() -> Option<&'static Self> {
        static UNMAPS: OnceLock<Option<Arc<Unmaps>>> = OnceLock::new();
        UNMAPS.get_or_init(Self::start).as_deref()
    }

    /// Watches the mappings that hold `range`, and gives each.
    ///
    /// They are watched whole, since watching a part splits a mapping, and `mremap` refuses a split one. Only
    /// private anonymous memory will do: a file's pages can be taken away with no event, even by another process.
    pub fn watch(&self, range: &Range<usize>) -> Option<Vec<Range<usize>>> {
        let mappings = anonymous_mappings(BufReader::new(File::open("/proc/self/maps").ok()?), range)?;
        let extent = mappings.first()?.start..mappings.last()?.end;
        register(&self.descriptor, &extent).ok().map(|()| mappings)
    }

    /// Whether memory that was pinned is still within one watched mapping, its first page is present, and no change
    /// anywhere is yet to be read. `shmat` can replace part of a mapping with no event.
    ///
    /// It asks by offering zero pages. That changes no byte: the offer is taken only up to the first page that is
    /// present, and anonymous memory reads as zero there anyway.
    pub fn probe(&self, range: &Range<usize>) -> bool {
        let page = rustix::param::page_size() as u64;
        let (start, mode) = (range.start as u64 / page * page, UFFDIO_ZEROPAGE_MODE_DONTWAKE);
        let len = (range.end as u64).next_multiple_of(page) - start;
        let mut request = uffdio_zeropage { start, len, mode, zeropage: 0 };
        // SAFETY: the request takes this structure.
        let answer = unsafe { control(&self.descriptor, UFFDIO_ZEROPAGE, &mut request) };
        answer == Err(Errno::EXIST)
    }

    /// Gives each range that has changed, and the count to go on from. It gives all memory if some were lost.
    pub fn changes_since(&self, seen: usize, mut changed: impl FnMut(Range<usize>)) -> usize {
        while self.reading.load(SeqCst) {
            std::thread::yield_now();
        }
        let count = self.count.load(SeqCst);
        for (start, end) in (seen..count).take(RING).map(|at| &self.ring[at % RING]) {
            changed(start.load(SeqCst)..end.load(SeqCst));
        }
        if self.count.load(SeqCst) - seen >= RING {
            changed(0..usize::MAX);
        }
        count
    }

    fn start() -> Option<Arc<Self>> {
        let descriptor =
            open(UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP).ok()?;
        let ring = std::array::from_fn(|_| Default::default());
        let unmaps = Arc::new(Self { descriptor, reading: true.into(), count: 0.into(), ring });
        let reader = unmaps.clone();
        spawn_without_signals("ferry-unmaps", move || reader.read_for_ever()).ok()?;
        // A starting thread allocates, so it must be past that before any `free` can wait for it.
        unmaps.changes_since(0, drop);
        Some(unmaps)
    }

    fn read_for_ever(&self) {
        loop {
            self.reading.store(false, SeqCst);
            // However the wait ends, the answer is to try a read.
            let _ = rustix::event::poll(&mut [PollFd::new(&self.descriptor, PollFlags::IN)], None);
            self.reading.store(true, SeqCst);
            let mut message = uffd_msg::default();
            // SAFETY: the message is that long, and any bytes are valid in it.
            let read = unsafe {
                libc::read(self.descriptor.as_raw_fd(), (&raw mut message).cast(), size_of_val(&message))
            };
            match message.event {
                UFFD_EVENT_REMAP => {
                    self.record(message.from, message.from + message.len);
                    self.record(message.to, message.to + message.len);
                }
                // These two give a start and an end in the same places.
                UFFD_EVENT_UNMAP | UFFD_EVENT_REMOVE => self.record(message.from, message.to),
                // The program has closed the descriptor, so every probe fails from now on.
                _ if read < 0 && last_errno() == Errno::BADF => return self.reading.store(false, SeqCst),
                _ => {}
            }
        }
    }

    fn record(&self, start: u64, end: u64) {
        let count = self.count.load(SeqCst);
        self.ring[count % RING].0.store(start as usize, SeqCst);
        self.ring[count % RING].1.store(end as usize, SeqCst);
        self.count.store(count + 1, SeqCst);
    }
}

/// Tries to watch one page. An error ends a sentence, and gives the fix.
pub fn check_support() -> Result<(), String> {
    // With no events asked for, unmapping the page waits for no reader.
    let descriptor = open(0).map_err(|error| {
        format!("userfaultfd is refused ({error}); allow that call in the container's seccomp profile")
    })?;
    let len = rustix::param::page_size();
    // SAFETY: a new mapping, which nothing else uses.
    let watched = unsafe {
        mmap_anonymous(std::ptr::null_mut(), len, ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE)
            .and_then(|page| {
                let watched = register(&descriptor, &(page as usize..page as usize + len));
                munmap(page, len).and(watched)
            })
    };
    watched.map_err(|error| {
        format!(
            "this kernel's userfaultfd has no write protection ({error}); on AArch64 that takes Linux 6.10"
        )
    })
}

fn open(features: u64) -> Result<OwnedFd, Errno> {
    let _stdio = ferry_bootstrap::stdio::reserve();
    let flags = UserfaultfdFlags::CLOEXEC | UserfaultfdFlags::NONBLOCK;
    // SAFETY: nothing is ever protected or supplied through it but as `probe` says. The request takes this structure.
    unsafe {
        let descriptor = userfaultfd(flags | UserfaultfdFlags::from_bits_retain(UFFD_USER_MODE_ONLY))?;
        control(&descriptor, UFFDIO_API, &mut uffdio_api { api: UFFD_API, features, ioctls: 0 })?;
        Ok(descriptor)
    }
}

fn register(descriptor: &OwnedFd, range: &Range<usize>) -> Result<(), Errno> {
    let (start, len) = (range.start as u64, range.len() as u64);
    let mut request = uffdio_register { start, len, mode: UFFDIO_REGISTER_MODE_WP, ioctls: 0 };
    // SAFETY: the request takes this structure.
    unsafe { control(descriptor, UFFDIO_REGISTER, &mut request) }
}

/// # Safety
/// `request` takes a `T`.
unsafe fn control<T>(descriptor: &OwnedFd, request: u64, argument: &mut T) -> Result<(), Errno> {
    // SAFETY: the caller's promise.
    let result = unsafe { libc::ioctl(descriptor.as_raw_fd(), request as _, std::ptr::from_mut(argument)) };
    if result == 0 { Ok(()) } else { Err(last_errno()) }
}

fn last_errno() -> Errno {
    Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)
}

/// The mappings that hold `range`, if they leave no gap and are all private and anonymous.
fn anonymous_mappings(maps: impl BufRead, range: &Range<usize>) -> Option<Vec<Range<usize>>> {
    let mut mappings: Vec<Range<usize>> = Vec::new();
    for line in maps.split(b'\n') {
        let line = line.ok()?;
        let line = String::from_utf8_lossy(&line);
        let mut fields = line.split_ascii_whitespace();
        let (start, end) = fields.next()?.split_once('-')?;
        let (start, end) = (usize::from_str_radix(start, 16).ok()?, usize::from_str_radix(end, 16).ok()?);
        if end <= range.start {
            continue;
        }
        let is_anonymous = fields.next()?.ends_with('p') && fields.nth(2)? == "0";
        if !is_anonymous || start > mappings.last().map_or(range.start, |last| last.end) {
            return None;
        }
        mappings.push(start..end);
        if end >= range.end {
            return Some(mappings);
        }
    }
    None
}

mod sys {
    use crate::rdma::foreign::{constants, structures};

    structures! {
        whole uffdio_api { api: u64, features: u64, ioctls: u64, }
        whole uffdio_register { start "range.start": u64, len "range.len": u64, mode: u64, ioctls: u64, }
        whole uffdio_zeropage { start "range.start": u64, len "range.len": u64, mode: u64, zeropage: i64, }
        whole uffd_msg {
            event: u8, from "arg.remap.from": u64, to "arg.remap.to": u64, len "arg.remap.len": u64,
        }
    }

    constants! {
        UFFD_API: u64 = 0xAA;
        UFFD_USER_MODE_ONLY: u32 = 1;
        UFFD_FEATURE_EVENT_REMAP: u64 = 1 << 2;
        UFFD_FEATURE_EVENT_REMOVE: u64 = 1 << 3;
        UFFD_FEATURE_EVENT_UNMAP: u64 = 1 << 6;
        UFFD_EVENT_REMAP: u8 = 0x14;
        UFFD_EVENT_REMOVE: u8 = 0x15;
        UFFD_EVENT_UNMAP: u8 = 0x16;
        UFFDIO_API: u64 = 0xC018_AA3F;
        UFFDIO_REGISTER: u64 = 0xC020_AA00;
        UFFDIO_ZEROPAGE: u64 = 0xC020_AA04;
        UFFDIO_REGISTER_MODE_WP: u64 = 1 << 1;
        UFFDIO_ZEROPAGE_MODE_DONTWAKE: u64 = 1;
    }

    #[cfg(feature = "tiers")]
    #[test]
    fn declarations_match_the_headers() {
        let ends =
            ["start) == 8", "end) == 16"].map(|end| format!("offsetof(struct uffd_msg, arg.remove.{end}"));
        let assertions = layout_assertions().into_iter().chain(constant_assertions()).chain(ends);
        crate::rdma::foreign::check_assertions(&["sys/ioctl.h", "linux/userfaultfd.h"], assertions);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unbroken_private_anonymous_memory_is_watched() {
        let maps = b"1000-2000 rw-p 00000000 fe:00 77   /a \xff file\n\
                     2000-4000 rw-p 00000000 00:00 0    [heap]\n\
                     4000-5000 r--p 00000000 00:00 0\n\
                     6000-7000 rw-p 00000000 00:00 0\n\
                     7000-8000 rw-s 00000000 00:01 9    /dev/zero (deleted)\n";
        let (heap, next) = (0x2000..0x4000, 0x4000..0x5000);
        assert_eq!(anonymous_mappings(&maps[..], &(0x2100..0x2200)), Some(vec![heap.clone()]));
        assert_eq!(anonymous_mappings(&maps[..], &(0x3fff..0x5000)), Some(vec![heap, next]));
        for range in [0x1fff..0x2200, 0x4100..0x6100, 0x5100..0x6100, 0x6100..0x7001, 0x9000..0x9001] {
            assert_eq!(anonymous_mappings(&maps[..], &range), None, "{range:x?}");
        }
    }
}
