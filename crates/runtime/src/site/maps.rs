//! The lines of `/proc/PID/maps`. Nothing here allocates, so a signal handler may use it.

use std::ops::Range;

pub(crate) struct Mapping<'a> {
    pub range: Range<usize>,
    pub is_readable: bool,
    pub is_private: bool,
    /// Empty for anonymous memory.
    pub path: &'a [u8],
    /// The device and the inode.
    file: (u64, u64),
}

/// Follows the lines in order, to know where each mapped file begins.
#[derive(Default)]
pub(super) struct Images {
    file: (u64, u64),
    header: Option<usize>,
}

impl<'a> Mapping<'a> {
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |byte| *byte == b' ');
        let mut text = || std::str::from_utf8(fields.next()?).ok();
        let ((start, end), modes, _offset) = (text()?.split_once('-')?, text()?, text()?);
        let ((major, minor), inode) = (text()?.split_once(':')?, text()?.parse().ok()?);
        let number = |digits| u64::from_str_radix(digits, 16).ok();
        Some(Self {
            range: number(start)? as usize..number(end)? as usize,
            is_readable: modes.starts_with('r'),
            is_private: modes.ends_with('p'),
            path: fields.next().unwrap_or_default().trim_ascii_start(),
            file: (number(major)? << 32 | number(minor)?, inode),
        })
    }
}

impl Images {
    /// The address of the ELF header of the file that this line maps, if it can be read.
    pub fn header_of(&mut self, mapping: &Mapping<'_>) -> Option<usize> {
        if !mapping.path.starts_with(b"/") {
            return None;
        }
        if std::mem::replace(&mut self.file, mapping.file) != mapping.file {
            self.header = mapping.is_readable.then_some(mapping.range.start);
        }
        self.header
    }
}

/// What the loader added to a file's addresses, given where its header is and how that starts.
pub(super) fn shift(header: usize, start: [u8; 18]) -> usize {
    let is_fixed = u16::from_ne_bytes([start[16], start[17]]) == libc::ET_EXEC;
    if is_fixed { 0 } else { header }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_files_mappings_share_its_first_address() {
        let lines = [
            "1000-2000 r--p 00000000 fe:00 7        /my lib.so",
            "2000-3000 r-xp 00000000 fe:00 7        /my lib.so",
            "3000-4000 rw-s 00000000 00:00 0 ",
        ];
        let mappings = lines.map(|line| Mapping::parse(line.as_bytes()).unwrap());
        let mut images = Images::default();
        assert_eq!(mappings.each_ref().map(|it| images.header_of(it)), [Some(0x1000), Some(0x1000), None]);
        assert_eq!((mappings[1].path, mappings[2].is_private), (&b"/my lib.so"[..], false));
    }
}
