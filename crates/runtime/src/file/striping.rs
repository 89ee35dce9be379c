//! How a file is spread over its servers: Lustre's stripes, and the blocks of GPFS.

use std::ffi::CStr;
use std::fs::{self, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use super::mount::FileSystem;

/// The attribute that holds a Lustre file's layout.
const LAYOUT: &CStr = c"lustre.lov";
/// Lustre takes these flags together as `O_LOV_DELAY_CREATE`. They mean nothing else for a regular file.
const DELAY_LAYOUT: i32 = libc::O_NOCTTY | libc::O_ASYNC;
/// Lustre's stripe size is a multiple of it.
const LEAST_UNIT: u32 = 64 << 10;
/// Any higher count is a code, such as that for every server.
const MOST_STRIPES: u16 = 2000;
/// The kernel's limit for an attribute.
const LONGEST_LAYOUT: usize = 64 << 10;

// A plain layout, `lov_user_md`: its versions, its size, and the offsets of its fields.
const PLAIN: u32 = 0x0BD1_0BD0;
const PLAIN_WITH_POOL: u32 = 0x0BD3_0BD0;
const PLAIN_WITH_SERVERS: u32 = 0x0BD5_0BD0;
const PLAIN_SIZE: usize = 32;
const UNIT_AT: usize = 24;
const COUNT_AT: usize = 28;
const FIRST_SERVER_AT: usize = 30;

// A composite layout, `lov_comp_md_v1`, has an entry for each range of the file, which leads to a plain one.
const COMPOSITE: u32 = 0x0BD6_0BD0;
const ENTRY_COUNT_AT: usize = 14;
const ENTRIES_AT: usize = 32;
const ENTRY_SIZE: usize = 48;
const FLAGS_AT: usize = 4;
const PLAIN_AT: usize = 24;
/// Entries that hold none of the file's data: room to extend into, and parity.
const HOLDS_NO_DATA: u32 = 0x40 | 0x80;

/// Zero stands for unknown, or for the file system's default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Striping {
    /// The bytes in a row on one server.
    pub unit: u32,
    /// The number of servers. `u16::MAX` asks for all.
    pub factor: u16,
}

impl Striping {
    pub fn of(file: &fs::File, file_system: FileSystem) -> Self {
        let found = match file_system {
            FileSystem::Lustre => layout_of(file).and_then(|layout| Self::decode(&layout)),
            FileSystem::Gpfs => file.metadata().ok().map(|it| Self { unit: it.blksize() as u32, factor: 0 }),
            _ => None,
        };
        found.unwrap_or_default()
    }

    /// Creates a file, with this striping if it is on Lustre and Lustre accepts it.
    pub fn create(self, path: &Path, options: &OpenOptions) -> io::Result<fs::File> {
        if self == Self::default() {
            return options.open(path);
        }
        let (file, layout) = (options.clone().custom_flags(DELAY_LAYOUT).open(path)?, self.encode());
        // SAFETY: the descriptor is open, the name ends in a zero, and the length is the layout's.
        let set = || unsafe {
            libc::fsetxattr(file.as_raw_fd(), LAYOUT.as_ptr(), layout.as_ptr().cast(), layout.len(), 0) == 0
        };
        if FileSystem::of(&file) != FileSystem::Lustre || set() {
            return Ok(file);
        }
        // A file with no layout cannot be written. A plain open gives it the default.
        options.clone().create_new(false).open(path)
    }

    fn encode(self) -> [u8; PLAIN_SIZE] {
        let unit = if self.unit.is_multiple_of(LEAST_UNIT) { self.unit } else { 0 };
        let factor = if self.factor > MOST_STRIPES { u16::MAX } else { self.factor };
        let mut layout = [0; PLAIN_SIZE];
        layout[..4].copy_from_slice(&PLAIN.to_ne_bytes());
        layout[UNIT_AT..][..4].copy_from_slice(&unit.to_ne_bytes());
        layout[COUNT_AT..][..2].copy_from_slice(&factor.to_ne_bytes());
        // Any server may be the first.
        layout[FIRST_SERVER_AT..].fill(0xff);
        layout
    }

    /// Of a composite layout it takes the last range, which holds most of a large file.
    fn decode(layout: &[u8]) -> Option<Self> {
        let plain = if word(layout, 0)? == COMPOSITE {
            let entries = layout.get(ENTRIES_AT..)?.chunks_exact(ENTRY_SIZE);
            let mut entries = entries.take(half_word(layout, ENTRY_COUNT_AT)?.into());
            let last = entries.rfind(|entry| word(entry, FLAGS_AT).is_some_and(|it| it & HOLDS_NO_DATA == 0));
            layout.get(word(last?, PLAIN_AT)? as usize..)?
        } else {
            layout
        };
        let (unit, count) = (word(plain, UNIT_AT)?, half_word(plain, COUNT_AT)?);
        matches!(word(plain, 0)?, PLAIN | PLAIN_WITH_POOL | PLAIN_WITH_SERVERS)
            .then_some(Self { unit, factor: if count > MOST_STRIPES { 0 } else { count } })
    }
}

fn layout_of(file: &fs::File) -> Option<Vec<u8>> {
    let mut layout = vec![0_u8; LONGEST_LAYOUT];
    // SAFETY: the descriptor is open, the name ends in a zero, and the length is the buffer's.
    let len = unsafe {
        libc::fgetxattr(file.as_raw_fd(), LAYOUT.as_ptr(), layout.as_mut_ptr().cast(), layout.len())
    };
    layout.truncate(len.try_into().ok()?);
    Some(layout)
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    bytes.get(at..)?.first_chunk().copied().map(u32::from_ne_bytes)
}

fn half_word(bytes: &[u8], at: usize) -> Option<u16> {
    bytes.get(at..)?.first_chunk().copied().map(u16::from_ne_bytes)
}
