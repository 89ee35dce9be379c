//! What starts each line of the ranks' output, and which files it goes to.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use crate::control::Stream;
use crate::sys;

#[derive(Default)]
pub struct Style {
    pub prefix: Pattern,
    pub merges_streams: bool,
    stamps_time: bool,
    /// By [`Stream`].
    files: [Option<Pattern>; 2],
    /// By [`Stream`]: it goes only to its file.
    is_redirected: [bool; 2],
}

/// Text with fields that differ from rank to rank.
#[derive(Clone, Default)]
pub struct Pattern(Vec<Piece>);

#[derive(Clone)]
enum Piece {
    Text(Vec<u8>),
    Rank,
    /// The rank, with zeros before it up to the width of the job's last.
    PaddedRank,
    /// The rank, after the job's number and a dot if the job was spawned.
    QualifiedRank,
    /// The job's number, where the first job has this one.
    Job(usize),
    Host,
    HostNumber,
    /// `out` or `err`.
    Stream,
    Time,
}

/// One stream of one rank.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub job: usize,
    pub size: u32,
    pub rank: u32,
    pub stream: Stream,
    pub host: &'a str,
    pub host_number: usize,
}

fn text(text: impl AsRef<[u8]>) -> Piece {
    Piece::Text(text.as_ref().into())
}

impl Style {
    /// Reads the value of Open MPI's `--output`.
    pub fn read_directives(&mut self, directives: &OsStr) -> Result<()> {
        for directive in directives.as_bytes().split(|&byte| byte == b',') {
            let mut halves = directive.splitn(2, |&byte| byte == b'=');
            let (name, _) = without_qualifiers(halves.next().unwrap_or_default());
            let name = String::from_utf8_lossy(name).to_ascii_lowercase();
            match (name.as_str(), halves.next()) {
                ("rank", None) => self.prefix = Pattern(vec![text("["), Piece::QualifiedRank, text("] ")]),
                ("tag" | "tag-detailed" | "tag-fullname", None) => {
                    let pieces = [
                        text("["),
                        Piece::Job(1),
                        text(","),
                        Piece::Rank,
                        text("]<std"),
                        Piece::Stream,
                        text(">: "),
                    ];
                    self.prefix = Pattern(pieces.into());
                }
                ("timestamp", None) => self.stamps_time = true,
                ("merge" | "merge-stderr-to-stdout", None) => self.merges_streams = true,
                ("file", Some(path)) => self.write_beside(path)?,
                ("dir" | "directory", Some(path)) => self.write_under(path)?,
                ("" | "raw" | "copy", None) => {}
                ("nocopy", None) => self.is_redirected = [true; 2],
                _ => bail!(
                    "{name:?} is not supported. Write tag, rank, timestamp, merge, file=NAME or dir=FOLDER"
                ),
            }
        }
        Ok(())
    }

    /// Gives each rank two files whose names start so.
    pub fn write_beside(&mut self, name: &[u8]) -> Result<()> {
        self.write_both(name, [text("."), Piece::Job(1), text("."), Piece::PaddedRank, text(".")])
    }

    /// Gives each rank a folder under this one.
    pub fn write_under(&mut self, folder: &[u8]) -> Result<()> {
        self.write_both(folder, [text("/"), Piece::Job(1), text("/rank."), Piece::PaddedRank, text("/std")])
    }

    pub fn redirect(&mut self, stream: Stream, file: Pattern) {
        (self.files[stream as usize], self.is_redirected[stream as usize]) = (Some(file), true);
    }

    /// Whether the stream reaches the launcher's own.
    pub fn shows(&self, stream: Stream) -> bool {
        !self.has_file(stream) || !self.is_redirected[stream as usize]
    }

    pub fn has_file(&self, stream: Stream) -> bool {
        self.files[stream as usize].is_some()
    }

    pub fn file(&self, source: Source) -> Option<PathBuf> {
        Some(OsString::from_vec(self.files[source.stream as usize].as_ref()?.expand(source)).into())
    }

    pub fn prefix(&self, source: Source) -> String {
        let stamp = if self.stamps_time { sys::time_stamp() + " " } else { String::new() };
        stamp + &String::from_utf8_lossy(&self.prefix.expand(source))
    }

    fn write_both(&mut self, start: &[u8], middle: [Piece; 5]) -> Result<()> {
        let (start, is_copied) = without_qualifiers(start);
        ensure!(!start.is_empty(), "the name is empty");
        let file = Pattern([&[text(start)], &middle[..], &[Piece::Stream]].concat());
        self.files = [Some(file.clone()), Some(file)];
        self.is_redirected = self.is_redirected.map(|already| already || !is_copied);
        Ok(())
    }
}

impl Pattern {
    /// Reads one of Hydra's.
    pub fn parse(pattern: &OsStr) -> Result<Self> {
        let mut bytes = pattern.as_bytes().iter();
        let mut pieces = Vec::new();
        while let Some(&byte) = bytes.next() {
            pieces.push(match (byte == b'%').then(|| bytes.next().copied().unwrap_or(b' ')) {
                None | Some(b'%') => text([byte]),
                Some(b'r') => Piece::Rank,
                Some(b'g') => Piece::Job(0),
                Some(b'h') => Piece::Host,
                Some(b'p') => Piece::HostNumber,
                Some(b't') => Piece::Time,
                Some(other) => bail!("%{} is not one of %r, %g, %h, %p, %t and %%", other.escape_ascii()),
            });
        }
        Ok(Self(pieces))
    }

    fn expand(&self, Source { job, size, rank, stream, host, host_number }: Source) -> Vec<u8> {
        let field = |piece: &Piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::QualifiedRank if job > 0 => format!("{job}.{rank}").into(),
            Piece::Rank | Piece::QualifiedRank => rank.to_string().into(),
            Piece::PaddedRank => {
                format!("{rank:0width$}", width = size.saturating_sub(1).to_string().len()).into()
            }
            Piece::Job(first) => (first + job).to_string().into(),
            Piece::Host => host.into(),
            Piece::HostNumber => host_number.to_string().into(),
            Piece::Stream => ["out", "err"][stream as usize].into(),
            Piece::Time => sys::time_stamp().into(),
        };
        self.0.iter().flat_map(field).collect()
    }
}

/// Takes `:nocopy` and its like off the end, and tells whether the output is to be shown too.
fn without_qualifiers(mut directive: &[u8]) -> (&[u8], bool) {
    let mut is_copied = true;
    while let Some(colon) = directive.iter().rposition(|&byte| byte == b':') {
        match &directive[colon..].to_ascii_lowercase()[..] {
            b":nocopy" => is_copied = false,
            b":copy" | b":raw" => {}
            _ => break,
        }
        directive = &directive[..colon];
    }
    (directive, is_copied)
}
