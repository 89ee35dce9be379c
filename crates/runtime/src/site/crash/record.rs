//! A crashed thread's stack as text, which is of use even where nothing can look its addresses up.
//!
//! A line is `  FILE+0xADDRESS (SIZE bytes)`, `  0xADDRESS` outside any file, or `  FILE:LINE` for Python. The size
//! tells a reader on another host, or outside a container, whether it has the same file.
//!
//! Writing allocates nothing and takes no lock.

use std::ffi::{CStr, OsStr};
use std::io::{Cursor, Write};
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{Mode, OFlags};

use crate::site::maps::{self, Images, Mapping};
use crate::site::{Site, python};

pub(super) type Record<'a> = Cursor<&'a mut [u8]>;

/// Adds the instruction at this address. `scratch` must hold two lines of `/proc/self/maps`.
pub(super) fn add_address(record: &mut Record<'_>, address: usize, scratch: &mut [u8]) {
    whole_line(record, |record| {
        let Some((path, header)) = locate(address, scratch) else {
            return writeln!(record, "  {address:#x}");
        };
        // SAFETY: the header is in a readable mapping.
        let start = unsafe { std::ptr::with_exposed_provenance::<[u8; 18]>(header).read() };
        let size = rustix::fs::stat(path).map_or(0, |file| file.st_size);
        record.write_all(b"  ").and_then(|()| record.write_all(path.to_bytes()))?;
        writeln!(record, "+{:#x} ({size} bytes)", address - maps::shift(header, start))
    });
}

pub(super) fn add_python(record: &mut Record<'_>, frame: &python::Frame) {
    whole_line(record, |record| {
        record.write_all(b"  ")?;
        frame.with_file(|mut file| (&mut file).try_for_each(|character| write!(record, "{character}")))?;
        writeln!(record, ":{}", frame.line)
    });
}

/// The sites, each with whether its file is the same here.
pub(super) fn read(record: &[u8]) -> Vec<(Site, bool)> {
    let site = |line: &[u8]| {
        let text = |bytes| std::str::from_utf8(bytes).ok();
        let split = |mark: u8| line.iter().rposition(|byte| *byte == mark).map(|at| line.split_at(at));
        if line.ends_with(b" bytes)") {
            let (file, rest) = split(b'+').map(|(file, rest)| (OsStr::from_bytes(file), rest))?;
            let (address, size) =
                text(rest)?.strip_prefix("+0x")?.strip_suffix(" bytes)")?.split_once(" (")?;
            let is_here = std::fs::metadata(file).is_ok_and(|it| Ok(it.len()) == size.parse());
            Some((Site::Code { file: file.into(), address: u64::from_str_radix(address, 16).ok()? }, is_here))
        } else if let Some((file, number)) = split(b':') {
            Some((Site::Python { file: text(file)?.into(), line: text(&number[1..])?.parse().ok()? }, true))
        } else {
            let address = u64::from_str_radix(text(line)?.strip_prefix("0x")?, 16).ok()?;
            Some((Site::Code { file: Default::default(), address }, false))
        }
    };
    record.split(|byte| *byte == b'\n').filter_map(|line| site(line.trim_ascii_start())).collect()
}

/// Leaves out a line that does not fit.
fn whole_line(record: &mut Record<'_>, write: impl FnOnce(&mut Record<'_>) -> std::io::Result<()>) {
    let start = record.position();
    if write(record).is_err() {
        record.set_position(start);
    }
}

/// The file that is mapped at the address, and where its header is.
fn locate(address: usize, scratch: &mut [u8]) -> Option<(&CStr, usize)> {
    let maps = rustix::fs::open(c"/proc/self/maps", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let (mut images, mut start, mut filled) = (Images::default(), 0, 0);
    loop {
        let Some(length) = scratch[start..filled].iter().position(|byte| *byte == b'\n') else {
            scratch.copy_within(start..filled, 0);
            (start, filled) = (0, filled - start);
            filled += rustix::io::read(&maps, &mut scratch[filled..]).ok().filter(|read| *read > 0)?;
            continue;
        };
        let end = start + length;
        let mapping = Mapping::parse(&scratch[start..end])?;
        let header = images.header_of(&mapping);
        if mapping.range.contains(&address) {
            let path = end - mapping.path.len();
            scratch[end] = 0;
            return Some((CStr::from_bytes_with_nul(&scratch[path..=end]).ok()?, header?));
        }
        start = end + 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_gives_the_loaders_sites_and_only_whole_lines() {
        let (mut bytes, address) = ([0; 1000], (read as fn(&[u8]) -> _) as usize);
        let mut record = Cursor::new(&mut bytes[..]);
        add_address(&mut record, 8, &mut [0; 1000]);
        (0..100).for_each(|_| add_address(&mut record, address, &mut [0; 1000]));
        let sites = read(&record.get_ref()[..record.position() as usize]);
        assert_eq!(sites[0], (Site::Code { file: "".into(), address: 8 }, false));
        assert_eq!(sites.last(), Some(&(Site::of_return_address(address + 1).unwrap(), true)));
    }

    #[test]
    fn another_file_at_the_same_path_is_not_read() {
        let sites = read(b"  /bin/sh+0x10 (1 bytes)\n  /c++/a:b.py:7\nrubbish\n");
        let python = Site::Python { file: "/c++/a:b.py".into(), line: 7 };
        assert_eq!(sites, [(Site::Code { file: "/bin/sh".into(), address: 16 }, false), (python, true)]);
    }
}
