//! Opening, closing, resizing and syncing. Either all ranks succeed, or all fail.

use std::path::Path;
use std::sync::{Arc, Once};

use super::aggregators::Aggregators;
use super::cache::Coherence;
use super::exchange::Exchange;
use super::hints::{Hints, Tuning};
use super::mode::{Direction, Mode};
use super::refuse::refuse;
use super::shared_pointer::SharedPointer;
use super::state::{File, Inner, State};
use super::striping::Striping;
use super::system::{self, Descriptor, Opening};
use super::view::View;
use crate::{Comm, ErrorClass, Result, Runtime};

impl File {
    /// Opens a file. Collective. The view is the whole file, as bytes.
    pub fn open(parent: &Comm, name: &Path, mode: Mode, hints: Hints) -> Result<Self> {
        parent.require_intra()?;
        let comm = parent.duplicate_locally()?;
        let opened = Self::open_on(parent, comm.clone(), name, mode, hints);
        if opened.as_ref().is_err_and(|error| error.class() == ErrorClass::Revoked) {
            // Other ranks may have opened it.
            comm.revoke();
        }
        opened
    }

    fn open_on(parent: &Comm, comm: Comm, name: &Path, mode: Mode, hints: Hints) -> Result<Self> {
        comm.set_name(&name.to_string_lossy());
        let aggregators = Aggregators::new(comm.placement().clone(), comm.size());
        let tuned_for = |striping| {
            let mut tuning = Tuning::new(aggregators.count, aggregators.spans_hosts, striping);
            tuning.apply(hints, comm.size());
            tuning
        };
        let asked = tuned_for(Striping::default());
        let is_shared = || aggregators.spans_hosts || !mode.unique && job_spans_hosts(parent.runtime());
        let coherence = parent.runtime().settings().value(&ferry_settings::table::FILE_COHERENCE);
        let opening = Opening {
            mode,
            is_first: comm.rank() == 0,
            permissions: asked.permissions,
            striping: asked.asked_striping,
            coherence: coherence.text().and_then(Coherence::named),
            is_shared: &is_shared,
        };

        // On the parent, which a deadlock report can name on the ranks that have not come.
        let exchange = Exchange::new(parent);
        let (path, descriptor, end) = exchange.block_on(async {
            let path = mode.check().and_then(|()| system::resolve(name));
            let path = exchange.agree_on(path, "amode", [mode.to_word(), 0]).await?;
            let open = || Descriptor::open(&path, &opening);
            let made = (mode.create && opening.is_first).then(open).transpose();
            let made = if mode.create { exchange.agree(made).await? } else { None };
            let opened = made.map_or_else(open, Ok).and_then(|descriptor| {
                let end = if mode.append { descriptor.size()? } else { 0 };
                Ok((path, descriptor, end))
            });
            exchange.agree(opened).await
        })?;

        // Hosts may differ, as when one of them is the file server.
        let locks = descriptor.coherence() == Coherence::Lock;
        let own = if opening.is_first { descriptor.striping() } else { Striping::default() };
        let words = [locks.into(), own.unit.into(), own.factor.into()];
        let [any_locks, unit, factor] = exchange.block_on(exchange.allreduce_max(words))?;
        let tuning = tuned_for(Striping { unit: unit as u32, factor: factor as u16 });
        if locks && opening.coherence.is_none() {
            warn_of_locking(&comm, &path);
        }
        if locks && !mode.unique && !descriptor.takes_turns() {
            warn_of_no_record_locks(&comm, &path);
        }

        let shared_pointer = SharedPointer::new(parent)?;
        let placed = if comm.rank() == 0 { shared_pointer.set(end) } else { Ok(()) };
        exchange.block_on(exchange.agree(placed)).inspect_err(|_| shared_pointer.call_off())?;
        descriptor.set_syncs_on_close(tuning.syncs_on_close && !mode.delete_on_close);
        let (descriptor, view) = (Some(Arc::new(descriptor)), Arc::new(View::of_bytes()));
        let state = State { descriptor, view, position: end, is_atomic: false, tuning, split: None }.into();
        let name = name.into();
        Ok(Self(Arc::new(Inner {
            comm,
            mode,
            name,
            path,
            shared_pointer,
            always_locks: any_locks != 0,
            aggregators,
            state,
            pending: 0.into(),
        })))
    }

    pub fn delete(name: &Path) -> Result<()> {
        system::delete(&system::resolve(name)?)
    }

    /// Collective. Syncs and closes the file, and fails on every rank if any rank's writes failed.
    ///
    /// The file is closed even then, and closing it again does nothing.
    pub fn close(&self) -> Result<()> {
        let (Some(descriptor), split) = ({ self.state().descriptor.take() }, { self.state().split.take() })
        else {
            return Ok(());
        };
        split.map(|(_, request)| self.comm().runtime().free(request)).transpose()?;
        self.wait_for_pending();
        let synced = descriptor.finish_writes();
        let closed = Arc::into_inner(descriptor).map_or(Ok(()), Descriptor::close);
        let mut closed = self.agree(synced.and(closed));
        if self.mode().delete_on_close {
            closed = closed.and(self.on_first_rank(|| system::delete(&self.0.path)));
        }
        closed.and(self.0.shared_pointer.free())
    }

    /// Waits until every rank's earlier writes are on the device. Collective.
    pub fn sync(&self) -> Result<()> {
        let descriptor = self.descriptor()?;
        self.wait_for_pending();
        self.agree(descriptor.sync())
    }

    /// Cuts the file short, or extends it with zeros. Collective.
    pub fn set_size(&self, size: i64) -> Result<()> {
        self.resize(size, Descriptor::set_size)
    }

    /// Reserves space for the first `size` bytes, and never shortens the file. Collective.
    pub fn preallocate(&self, size: i64) -> Result<()> {
        self.resize(size, Descriptor::preallocate)
    }

    /// Turns atomic mode on or off. Collective.
    pub fn set_atomic(&self, is_atomic: bool) -> Result<()> {
        self.meet(Ok(()), "flag", [is_atomic.into(), 0])?;
        self.state().is_atomic = is_atomic;
        Ok(())
    }

    pub(super) fn agree<T>(&self, own: Result<T>) -> Result<T> {
        self.agree_on(own, "", [0; 2])
    }

    pub(super) fn agree_on<T>(&self, own: Result<T>, what: &str, words: [i64; 2]) -> Result<T> {
        let exchange = Exchange::new(self.comm());
        exchange.block_on(exchange.agree_on(own, what, words))
    }

    /// As [`agree_on`](Self::agree_on), and afterwards every rank sees every earlier access.
    pub(super) fn meet<T>(&self, own: Result<T>, what: &str, words: [i64; 2]) -> Result<T> {
        let descriptor = self.descriptor()?;
        self.wait_for_pending();
        let agreed = self.agree_on(descriptor.flush().and(own), what, words);
        descriptor.expire();
        agreed
    }

    /// Has rank 0 do the work, and gives every rank its outcome.
    pub(super) fn on_first_rank(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        self.agree(if self.comm().rank() == 0 { work() } else { Ok(()) })
    }

    fn resize(&self, size: i64, how: fn(&Descriptor, u64) -> Result<()>) -> Result<()> {
        let descriptor = self.descriptor()?;
        self.mode().allow(Direction::Write)?;
        self.mode().allow_random_access()?;
        let checked = u64::try_from(size)
            .or_else(|_| refuse(ErrorClass::Arg, format!("size is {size}, which is negative")));
        let size = self.meet(checked, "size", [size, 0])?;
        let resized = self.on_first_rank(|| descriptor.in_turn(|| how(&descriptor, size)));
        descriptor.expire();
        resized
    }
}

/// Says once why the file is slow.
fn warn_of_locking(comm: &Comm, path: &Path) {
    static WARNED: Once = Once::new();
    if speaks_for_all(comm) {
        WARNED.call_once(|| {
            eprintln!(
                "ferry: warning: the file system of {path:?} is not known to be coherent between hosts, so ranks \
                 take turns and flush each write, which is slow. If it is coherent, set FERRY_FILE_COHERENCE=trust."
            )
        });
    }
}

fn warn_of_no_record_locks(comm: &Comm, path: &Path) {
    static WARNED: Once = Once::new();
    if speaks_for_all(comm) {
        WARNED.call_once(|| {
            eprintln!(
                "ferry: warning: the file system of {path:?} refuses fcntl locks, so separate opens that write one \
                 page at the same moment can lose bytes. Mount it with locks, or write through one open and give \
                 MPI_MODE_UNIQUE_OPEN."
            )
        });
    }
}

/// Where each rank has a file of its own, that is the job's first.
fn speaks_for_all(comm: &Comm) -> bool {
    comm.rank() == 0 && (comm.size() > 1 || comm.runtime().rank() == 0)
}

fn job_spans_hosts(runtime: &Runtime) -> bool {
    (1..runtime.size()).any(|peer| runtime.host_of(peer) != runtime.host_of(0))
}
