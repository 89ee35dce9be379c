//! Keeps registrations for reuse, but only of memory whose every remapping the kernel reports.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::region::{Extent, covers, overlap};
use super::unmaps::Unmaps;

/// The registration cache. A registration ends when the cache and its last user have both dropped it.
pub struct Cache<R> {
    /// The most bytes that it keeps registered.
    capacity: usize,
    /// The most recently used is last.
    kept: Vec<Kept<R>>,
    /// Set by the first buffer that is worth watching.
    unmaps: Option<&'static Unmaps>,
    changes_seen: usize,
    /// What is known to be watched, and what last could not be. Both only save reading the memory map.
    watched: Vec<Range<usize>>,
    unwatchable: Range<usize>,
}

/// What a registration allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// This rank's device reads it.
    Source,
    /// This rank's device writes it.
    Destination,
    /// A peer reads it.
    Readable,
    /// A peer writes it.
    Writable,
}

struct Kept<R> {
    range: Range<usize>,
    /// The range, cut where its mappings meet.
    parts: Vec<Range<usize>>,
    purpose: Purpose,
    registration: Arc<R>,
}

const MOST_KEPT: usize = 256;

impl Purpose {
    fn serves(self, wanted: Self) -> bool {
        self == wanted || wanted == Self::Source || (self, wanted) == (Self::Writable, Self::Destination)
    }
}

impl<R> Cache<R> {
    pub fn new(capacity: usize) -> Self {
        Self {
            capacity,
            kept: Vec::new(),
            unmaps: None,
            changes_seen: 0,
            watched: Vec::new(),
            unwatchable: 0..0,
        }
    }

    pub fn is_enabled(&self) -> bool {
        self.capacity > 0
    }

    /// A registration that holds the piece: of the whole buffer if it can be kept, and else of the piece alone.
    pub fn get(
        &mut self,
        extent: &Extent,
        purpose: Purpose,
        mut register: impl FnMut(Range<usize>) -> io::Result<R>,
    ) -> io::Result<Arc<R>> {
        if let Some(registration) = self.find(&extent.piece, purpose) {
            return Ok(registration);
        }
        // The watch begins before the pages are pinned, so that no change falls in between.
        let parts = (extent.whole.len() <= self.capacity).then(|| self.watch(&extent.whole)).flatten();
        let range = if parts.is_some() { &extent.whole } else { &extent.piece };
        let registration = Arc::new(self.with_room(|| register(range.clone()))?);
        if let Some(parts) = parts {
            self.keep(Kept { range: range.clone(), parts, purpose, registration: registration.clone() });
        }
        Ok(registration)
    }

    /// Tries again with nothing kept, if something that pins memory fails.
    pub fn with_room<T>(&mut self, mut pin: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        match pin() {
            Err(error) if !self.kept.is_empty() && error.raw_os_error() != Some(libc::EFAULT) => {
                self.kept.clear();
                pin()
            }
            result => result,
        }
    }

    /// Drops what has been unmapped, whose pages stay pinned until then.
    pub fn catch_up(&mut self) {
        if let Some(unmaps) = self.unmaps {
            self.changes_seen = unmaps.changes_since(self.changes_seen, |range| self.forget(&range));
        }
    }

    fn find(&mut self, range: &Range<usize>, purpose: Purpose) -> Option<Arc<R>> {
        let fits = |kept: &Kept<R>| covers(&kept.range, range) && kept.purpose.serves(purpose);
        let at = self.kept.iter().rposition(fits)?;
        self.kept[at..].rotate_left(1);
        let kept = self.kept.last()?;
        let found = kept.registration.clone();
        if !kept.is_intact(self.unmaps?, range) {
            self.forget(range);
        }
        self.catch_up();
        self.kept.last().is_some_and(|kept| Arc::ptr_eq(&kept.registration, &found)).then_some(found)
    }

    /// Gives the part of the range in each mapping, if all are watched.
    fn watch(&mut self, range: &Range<usize>) -> Option<Vec<Range<usize>>> {
        self.unmaps = Unmaps::of_this_process();
        let unmaps = self.unmaps.filter(|_| *range != self.unwatchable)?;
        // A change that is reported only after this drops the new registration too.
        self.catch_up();
        if self.watched.iter().any(|watched| covers(watched, range)) {
            return Some(vec![range.clone()]);
        }
        // Watching a mapping again would hide that part of it had been replaced.
        self.kept.retain(|kept| kept.is_intact(unmaps, &kept.range));
        let Some(mappings) = unmaps.watch(range) else {
            self.unwatchable = range.clone();
            return None;
        };
        if self.watched.len() >= MOST_KEPT {
            self.watched.clear();
        }
        self.watched.extend_from_slice(&mappings);
        Some(mappings.iter().map(|mapping| common(mapping, range)).collect())
    }

    fn keep(&mut self, new: Kept<R>) {
        self.kept.retain(|kept| !(covers(&new.range, &kept.range) && new.purpose.serves(kept.purpose)));
        self.kept.push(new);
        let mut bytes: usize = self.kept.iter().map(|kept| kept.range.len()).sum();
        while bytes > self.capacity || self.kept.len() > MOST_KEPT {
            bytes -= self.kept.remove(0).range.len();
        }
    }

    fn forget(&mut self, range: &Range<usize>) {
        self.kept.retain(|kept| !overlap(&kept.range, range));
        self.watched.retain(|watched| !overlap(watched, range));
    }
}

impl<R> Kept<R> {
    fn is_intact(&self, unmaps: &Unmaps, range: &Range<usize>) -> bool {
        self.parts.iter().filter(|part| overlap(part, range)).all(|part| unmaps.probe(&common(part, range)))
    }
}

fn common(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    a.start.max(b.start)..a.end.min(b.end)
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::AsRawFd;
    use std::sync::{Mutex, MutexGuard, PoisonError};

    use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_PRIVATE, MAP_SHARED, MREMAP_FIXED, MREMAP_MAYMOVE, syscall};
    use rustix::mm::{UserfaultfdFlags, userfaultfd};

    use super::*;

    const LEN: usize = 256 << 10;

    /// A change that one test has under way would make another's registration look doubtful.
    static TURN: Mutex<()> = Mutex::new(());

    /// Waits for the test's turn. Where nothing can be cached, it says that the test is skipped and gives `None`.
    fn turn_or_skip() -> Option<MutexGuard<'static, ()>> {
        if let Err(error) = can_write_protect() {
            let test = std::thread::current().name().unwrap_or_default().to_owned();
            // The harness would hide what `eprintln!` prints.
            writeln!(io::stderr(), "SKIPPED {test}: it needs userfaultfd with write-protection ({error})")
                .unwrap();
            return None;
        }
        Some(TURN.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Asks the kernel directly, so that a fault in [`Unmaps`] cannot pass for a missing feature.
    fn can_write_protect() -> io::Result<()> {
        let (user_mode_only, uffdio_api, write_protect) = (1, 0xc018_aa3f, 1);
        let mut request: [u64; 3] = [0xaa, write_protect, 0];
        // SAFETY: the descriptor is given no memory, and the request has the layout of `struct uffdio_api`.
        unsafe {
            let descriptor = userfaultfd(UserfaultfdFlags::from_bits_retain(user_mode_only))?;
            let result = libc::ioctl(descriptor.as_raw_fd(), uffdio_api, &mut request);
            if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
        }
    }

    fn map(address: usize, flags: i32) -> usize {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: any fixed address is that of a mapping of the test's own.
        let start =
            unsafe { syscall(libc::SYS_mmap, address, LEN, access, MAP_ANONYMOUS | flags, -1, 0usize) };
        assert!(start > 0);
        start as usize
    }

    /// Touches the pages, as pinning would, and tells whether the cache had to register them.
    fn registers(cache: &mut Cache<()>, range: Range<usize>, purpose: Purpose) -> bool {
        // SAFETY: the range is in a mapping of the test's own.
        unsafe { (range.start as *mut u8).write_bytes(1, range.len()) };
        let mut registered = false;
        let register = |_| {
            registered = true;
            Ok(())
        };
        cache.get(&Extent::all(range), purpose, register).unwrap();
        registered
    }

    /// Whether a registration is reused. Other threads can spoil one try.
    fn is_reused(cache: &mut Cache<()>, range: Range<usize>, purpose: Purpose) -> bool {
        (0..100).any(|_| !registers(cache, range.clone(), purpose))
    }

    #[test]
    fn every_kind_of_remapping_ends_a_registration() {
        let Some(_turn) = turn_or_skip() else { return };
        // SAFETY: each acts on mappings of the test's own. All but the last leave the first page alone.
        let changes: [fn(usize) -> i64; 4] = unsafe {
            [
                |start| syscall(libc::SYS_madvise, start + LEN / 2, LEN / 4, libc::MADV_DONTNEED),
                |start| syscall(libc::SYS_madvise, start + LEN / 2, LEN / 4, libc::MADV_FREE),
                |start| {
                    let (other, flags) = (map(0, MAP_PRIVATE), MREMAP_MAYMOVE | MREMAP_FIXED);
                    syscall(libc::SYS_mremap, other, LEN / 2, LEN / 2, flags, start + LEN / 2)
                },
                |start| map(start, MAP_PRIVATE | MAP_FIXED) as i64,
            ]
        };
        let mut cache = Cache::new(usize::MAX);
        let start = map(0, MAP_PRIVATE);
        for change in changes.iter().cycle().take(200) {
            assert!(is_reused(&mut cache, start..start + LEN, Purpose::Readable));
            assert!(change(start) >= 0);
            assert!(registers(&mut cache, start..start + LEN, Purpose::Readable));
        }
    }

    #[test]
    fn a_segment_that_came_and_went_ends_a_registration() {
        let Some(_turn) = turn_or_skip() else { return };
        let (mut cache, start) = (Cache::new(usize::MAX), map(0, MAP_PRIVATE));
        let (middle, access) = (start + LEN / 2, libc::PROT_READ | libc::PROT_WRITE);
        assert!(is_reused(&mut cache, start..start + LEN, Purpose::Source));
        // SAFETY: the mapping and the segment are the test's own.
        unsafe {
            let segment = libc::shmget(libc::IPC_PRIVATE, LEN / 4, 0o600);
            assert_eq!(libc::shmat(segment, middle as *const _, libc::SHM_REMAP) as usize, middle);
            libc::shmctl(segment, libc::IPC_RMID, std::ptr::null_mut());
            libc::mmap(middle as *mut _, LEN / 4, access, MAP_ANONYMOUS | MAP_PRIVATE | MAP_FIXED, -1, 0);
        }
        assert!(registers(&mut cache, start..start + LEN, Purpose::Source));
    }

    #[test]
    fn a_buffer_may_span_mappings() {
        let Some(_turn) = turn_or_skip() else { return };
        let (mut cache, start) = (Cache::new(usize::MAX), map(0, MAP_PRIVATE));
        // SAFETY: the mapping is the test's own.
        assert_eq!(unsafe { libc::madvise(start as *mut _, LEN / 2, libc::MADV_DONTDUMP) }, 0);
        assert!(is_reused(&mut cache, start..start + LEN, Purpose::Source));
    }

    #[test]
    fn a_change_that_the_ring_has_lost_still_counts() {
        let Some(_turn) = turn_or_skip() else { return };
        let (mut cache, start, other) = (Cache::new(usize::MAX), map(0, MAP_PRIVATE), map(0, MAP_PRIVATE));
        for start in [start, other] {
            assert!(is_reused(&mut cache, start..start + LEN, Purpose::Source));
        }
        for start in [start].into_iter().chain([other; 1000]) {
            // SAFETY: the mappings are the test's own.
            unsafe { libc::madvise((start + LEN / 2) as *mut _, LEN / 2, libc::MADV_DONTNEED) };
        }
        assert!(registers(&mut cache, start..start + LEN, Purpose::Source));
    }

    #[test]
    fn shared_memory_is_never_kept() {
        let Some(_turn) = turn_or_skip() else { return };
        let (mut cache, start) = (Cache::new(usize::MAX), map(0, MAP_SHARED));
        assert!((0..3).all(|_| registers(&mut cache, start..start + LEN, Purpose::Source)));
    }

    #[test]
    fn a_key_for_reading_is_never_one_for_writing() {
        let Some(_turn) = turn_or_skip() else { return };
        let (mut cache, start) = (Cache::new(usize::MAX), map(0, MAP_PRIVATE));
        for purpose in [Purpose::Source, Purpose::Destination, Purpose::Writable, Purpose::Readable] {
            assert!(registers(&mut cache, start..start + LEN, purpose), "{purpose:?}");
            assert!(is_reused(&mut cache, start..start + LEN, purpose), "{purpose:?}");
        }
    }

    #[test]
    fn it_stays_within_its_bounds() {
        let Some(_turn) = turn_or_skip() else { return };
        let start = map(0, MAP_PRIVATE);
        for (capacity, size) in [(LEN / 4, 1000), (LEN, 100)] {
            let mut cache = Cache::new(capacity);
            for at in (start..start + LEN - size).step_by(size) {
                assert!(registers(&mut cache, at..at + size, Purpose::Source));
                assert!((1..=MOST_KEPT.min(capacity / size)).contains(&cache.kept.len()));
            }
        }
    }
}
