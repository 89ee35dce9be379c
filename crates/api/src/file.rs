//! Files that ranks read and write together.

use std::any::type_name;
use std::fmt;
use std::ops::Range;
use std::path::Path;

use ferry_datatype::{Basic, Constructor, Counts, Datatype, Order, Region, Subarray};
use ferry_runtime::file::{self as raw, Access, Direction, Items, Mode, Position, Representation};

use crate::comm::Purpose;
use crate::job::{self, without_unwinding};
use crate::request::Kind;
use crate::transfer::{Incoming, Outgoing, packed_size};
use crate::{Buffer, BufferMut, Comm, Element, Error, ErrorKind, Request, Result, element, observed};

/// A file that all of a communicator's ranks have open.
///
/// It holds elements in their packed form, with no padding and no record of their type. What is read is checked to
/// be valid. One rank's writes are visible to another after a [`sync`](Self::sync).
///
/// Call [`close`](Self::close) to have the writes on the device, and to learn of any that failed late. Dropping it
/// waits for neither the device nor other ranks.
///
/// ```
/// ferry::run_on(3, |world| {
///     let path = std::env::temp_dir().join(format!("ranks-{}", world.all_gather(&std::process::id())?[0]));
///     let mut file = world.create_file(&path)?;
///     file.together_at(4 * world.rank() as u64).write(&(world.rank() as u32))?;
///     file.sync()?;
///
///     let mut ranks = [0u32; 3];
///     file.at(0).read_into(&mut ranks)?;
///     assert_eq!(ranks, [0, 1, 2]);
///     file.close()?;
///     if world.rank() == 0 {
///         std::fs::remove_file(path)?;
///     }
///     Ok(())
/// })?;
/// # Ok::<(), ferry::Error>(())
/// ```
pub struct File(raw::File);

/// Where in a [`File`] one read or write starts, and whether it is collective.
#[derive(Debug)]
#[must_use = "it reads and writes nothing by itself"]
pub struct Cursor<'a> {
    file: &'a File,
    position: u64,
    is_collective: bool,
}

impl Comm {
    /// Opens a file to read it. Collective.
    #[track_caller]
    pub fn open_file(&self, path: impl AsRef<Path>) -> Result<File> {
        let _call = observed::enter("MPI_File_open");
        self.file(path.as_ref(), Mode { read: true, ..Mode::default() })
    }

    /// Opens a file to read and write it, and creates it if need be. Its contents stay. Collective.
    #[track_caller]
    pub fn edit_file(&self, path: impl AsRef<Path>) -> Result<File> {
        let _call = observed::enter("MPI_File_open");
        self.file(path.as_ref(), Mode { read: true, write: true, create: true, ..Mode::default() })
    }

    /// Like [`edit_file`](Self::edit_file), but the file is emptied.
    #[track_caller]
    pub fn create_file(&self, path: impl AsRef<Path>) -> Result<File> {
        let _call = observed::enter("MPI_File_open");
        let mut file = self.edit_file(path)?;
        file.set_len(0).map(|()| file)
    }

    fn file(&self, path: &Path, mode: Mode) -> Result<File> {
        // The runtime takes a relative name such as `nfs:data` for a file system and a path.
        let path = if path.is_relative() { &Path::new(".").join(path) } else { path };
        let private = self.private(Purpose::File)?;
        attempt(|| raw::File::open(&private.raw, path, mode, &[])).map(File)
    }
}

impl File {
    /// For an access by this rank alone, so many bytes into its view.
    pub fn at(&self, position: u64) -> Cursor<'_> {
        Cursor { file: self, position, is_collective: false }
    }

    /// For an access that every rank makes, each at its own position. Ferry merges their pieces into large ones.
    /// If it fails on one rank, it fails on all.
    pub fn together_at(&mut self, position: u64) -> Cursor<'_> {
        Cursor { file: self, position, is_collective: true }
    }

    /// Has this rank see only `block` of a row-major array of `T`, as if it were the whole file. The array has this
    /// `shape` and starts at byte `start`, and more arrays like it may follow. Collective.
    #[track_caller]
    pub fn view_block<T: Element, const D: usize>(
        &mut self,
        start: u64,
        shape: [usize; D],
        block: [Range<usize>; D],
    ) -> Result<()> {
        let _call = observed::enter("MPI_File_set_view");
        if shape.iter().zip(&block).any(|(len, range)| range.start > range.end || range.end > *len) {
            return Err(Error::argument(format!(
                "the block {block:?} is not within an array of shape {shape:?}"
            )));
        }
        let (starts, subsizes) = block.iter().map(|range| (range.start, range.len())).unzip();
        let array = Subarray { sizes: shape.into(), subsizes, starts, order: Order::C };
        let layout = Datatype::contiguous(T::PACKED_SIZE, Basic::Byte.datatype())
            .and_then(|old| Datatype::new(Constructor::Subarray { array, old }, Counts::Large));
        self.view(start, &layout.map_err(|error| Error::argument(error.to_string()))?)
    }

    /// Has this rank see the whole file, as it does at first. Collective.
    #[track_caller]
    pub fn view_all(&mut self) -> Result<()> {
        let _call = observed::enter("MPI_File_set_view");
        self.view(0, Basic::Byte.datatype())
    }

    /// The length of the whole file, in bytes.
    #[track_caller]
    pub fn size(&self) -> Result<u64> {
        let _call = observed::enter("MPI_File_get_size");
        attempt(|| self.0.size())
    }

    /// Cuts the file short, or extends it with zeros. Collective.
    #[track_caller]
    pub fn set_len(&mut self, bytes: u64) -> Result<()> {
        let _call = observed::enter("MPI_File_set_size");
        attempt(|| self.0.set_size(signed(bytes)))
    }

    /// Returns once every rank's writes so far are on the device. Collective.
    #[track_caller]
    pub fn sync(&mut self) -> Result<()> {
        let _call = observed::enter("MPI_File_sync");
        attempt(|| self.0.sync())
    }

    /// Waits for the accesses that are under way, [syncs](Self::sync) and closes the file. If it fails on one rank,
    /// it fails on all. Collective.
    #[track_caller]
    pub fn close(self) -> Result<()> {
        let _call = observed::enter("MPI_File_close");
        attempt(|| self.0.close())
    }

    fn view(&mut self, start: u64, layout: &Datatype) -> Result<()> {
        attempt(|| {
            self.0.set_view(Some(signed(start)), Basic::Byte.datatype(), layout, Representation::Native, &[])
        })
    }
}

impl fmt::Debug for File {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("File").finish_non_exhaustive()
    }
}

impl Cursor<'_> {
    /// Writes all of `data`.
    #[track_caller]
    pub fn write<B: Buffer + ?Sized>(self, data: &B) -> Result<()> {
        let _call = observed::enter_with(
            if self.is_collective { "MPI_File_write_at_all" } else { "MPI_File_write_at" },
            || packed_size(data),
        );
        // SAFETY: the access ends before the borrow does.
        unsafe {
            let outgoing =
                if data.locate().has_gaps() { Outgoing::copying(data) } else { Outgoing::borrowing(data) };
            self.perform(Direction::Write, outgoing.region()).map(drop)
        }
    }

    /// Fills `space`, and gives how many elements were read, which are fewer only at the end of the file.
    #[track_caller]
    pub fn read_into<B: BufferMut + ?Sized>(self, space: &mut B) -> Result<usize> {
        let _call = observed::enter_with(
            if self.is_collective { "MPI_File_read_at_all" } else { "MPI_File_read_at" },
            || packed_size(space),
        );
        // SAFETY: the access ends before the borrow does.
        unsafe {
            let has_gaps = space.locate().has_gaps();
            let incoming =
                if has_gaps { Incoming::staging(space, false) } else { Incoming::borrowing(space, false) };
            deliver(self.perform(Direction::Read, incoming.region())?, incoming, space)
        }
    }

    /// Starts a [`write`](Self::write), which owns `data` and gives it back.
    #[track_caller]
    pub fn start_write<B: Buffer + Send + 'static>(self, data: B) -> Result<Request<B>> {
        let _call = observed::enter_with(
            if self.is_collective { "MPI_File_iwrite_at_all" } else { "MPI_File_iwrite_at" },
            || packed_size(&data),
        );
        // SAFETY: the request keeps both until the access has ended.
        let (raw, outgoing) = unsafe {
            let outgoing =
                if data.locate().has_gaps() { Outgoing::copying(&data) } else { Outgoing::owning(&data) };
            (self.start(Direction::Write, outgoing.region())?, outgoing)
        };
        Ok(Request::new(raw, Kind::Other, move |finished| {
            drop(outgoing);
            finished.into_result().map(|_| data).map_err(Error::of)
        }))
    }

    /// Starts a [`read_into`](Self::read_into), which owns `space` and gives it back.
    #[track_caller]
    pub fn start_read_into<B: BufferMut + Send + 'static>(self, mut space: B) -> Result<Request<(B, usize)>> {
        let _call = observed::enter_with(
            if self.is_collective { "MPI_File_iread_at_all" } else { "MPI_File_iread_at" },
            || packed_size(&space),
        );
        // SAFETY: the request keeps both until the access has ended.
        let (raw, incoming) = unsafe {
            let has_gaps = space.locate().has_gaps();
            let incoming =
                if has_gaps { Incoming::staging(&space, false) } else { Incoming::owning(&mut space, false) };
            (self.start(Direction::Read, incoming.region())?, incoming)
        };
        Ok(Request::new(raw, Kind::Other, move |finished| {
            let bytes = finished.into_result().map_err(Error::of)?.len;
            deliver(bytes, incoming, &mut space).map(|count| (space, count))
        }))
    }

    /// # Safety
    /// As for [`access`](Self::access), for the length of the call.
    unsafe fn perform(&self, direction: Direction, region: Region) -> Result<usize> {
        // SAFETY: the caller's contract.
        let (file, access) = (&self.file.0, unsafe { self.access(direction, region) });
        attempt(|| if self.is_collective { file.access_all(access) } else { file.access(access) })
    }

    /// # Safety
    /// As for [`access`](Self::access), until the request has ended. An access that is refused touches no memory.
    unsafe fn start(&self, direction: Direction, region: Region) -> Result<ferry_runtime::Request> {
        // SAFETY: the caller's contract.
        let (file, access) = (&self.file.0, unsafe { self.access(direction, region) });
        attempt(|| if self.is_collective { file.start_all(access) } else { file.start(access) })
    }

    /// # Safety
    /// The region's memory must be kept until the access has ended.
    unsafe fn access(&self, direction: Direction, region: Region) -> Access {
        let start = region.as_contiguous().expect("a buffer with gaps is staged");
        // SAFETY: the caller's contract.
        let items = unsafe { Items::new(start, region.len(), Basic::Byte.datatype()) };
        Access { direction, position: Position::At(signed(self.position)), items }
    }
}

fn deliver<B: BufferMut + ?Sized>(bytes: usize, incoming: Incoming, space: &mut B) -> Result<usize> {
    let count = element::count::<B::Element>(bytes).ok_or_else(|| {
        let message = format!(
            "the file ends within a {}; check the position, and read into a slice of what the file holds",
            type_name::<B::Element>()
        );
        Error::new(ErrorKind::LengthMismatch, message)
    })?;
    incoming.deliver(space, count).map(|()| count)
}

fn attempt<T>(call: impl FnOnce() -> ferry_runtime::Result<T>) -> Result<T> {
    job::check_running()?;
    without_unwinding(call).map_err(Error::of)
}

/// The runtime refuses a negative number on all ranks at once, where a refusal here would leave the others waiting.
fn signed(bytes: u64) -> i64 {
    bytes.cast_signed()
}
