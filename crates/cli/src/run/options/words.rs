//! The words of a command line or of a `-configfile`, taken a flag at a time.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ferry_settings::{Value, table};

use super::flags;
use crate::run::hosts;

/// The arguments not yet read, and the value after a flag's `=`.
pub struct Words<'a> {
    pub rest: &'a [OsString],
    pub attached: Option<&'a OsStr>,
}

impl<'a> Words<'a> {
    /// The next flag's name, or `None` where the program starts.
    pub fn flag(&mut self) -> Option<String> {
        let (word, rest) = self.rest.split_first().filter(|(word, _)| word.as_bytes().starts_with(b"-"))?;
        self.rest = rest;
        let (name, attached) = split_assignment(word).ok().filter(|_| word != "--")?;
        self.attached = attached;
        Some(name.to_string_lossy().into())
    }

    pub fn value(&mut self) -> Result<&'a OsStr> {
        self.attached.take().or_else(|| Some(self.rest.split_off_first()?)).context("a value must follow")
    }

    pub fn text(&mut self) -> Result<String> {
        Ok(self.value()?.to_string_lossy().into())
    }

    /// The value of `--report`. Only its ending tells a file from the program.
    pub fn report(&mut self) -> Result<OsString> {
        let is_file =
            |word: &OsStr| matches!(table::REPORT.kind.parse(&word.to_string_lossy()), Some(Value::Text(_)));
        if self.attached.is_none()
            && !self.rest.first().is_some_and(|word| is_file(word) && !word.as_bytes().starts_with(b"-"))
        {
            return Ok("on".into());
        }
        let file = self.value()?;
        ensure!(is_file(file), "{file:?} does not end in .json or .html");
        // The ranks may work in another directory.
        Ok(std::path::absolute(file)?.into())
    }

    /// The value of `--trace`.
    pub fn trace(&mut self) -> Result<OsString> {
        let file = self.value()?;
        ensure!(
            matches!(table::TRACE.kind.parse(&file.to_string_lossy()), Some(Value::Text(_))),
            "{file:?} does not end in .json. Name the trace's file, as in --trace trace.json"
        );
        Ok(std::path::absolute(file)?.into())
    }

    /// `NAME VALUE` or `NAME=VALUE`.
    pub fn assignment(&mut self) -> Result<(OsString, OsString)> {
        let (name, value) = split_assignment(self.value()?)?;
        Ok((name.into(), value.map_or_else(|| self.value(), Ok)?.into()))
    }
}

pub fn split_assignment(word: &OsStr) -> Result<(&OsStr, Option<&OsStr>)> {
    let mut halves = word.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    Ok((halves.next().filter(|name| !name.is_empty()).context("the name is missing")?, halves.next()))
}

/// The parts of a `-configfile`, each with the number of its line.
pub fn read_config(path: &Path) -> Result<Vec<(usize, Vec<OsString>)>> {
    let bytes = hosts::read_bytes(path)?;
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let separator = if bytes.contains(&b'\n') { b'\n' } else { b'\r' };
    let (mut parts, mut line) = (Vec::new(), Vec::new());
    for (piece, number) in bytes.split(|&byte| byte == separator).chain([&b""[..]]).zip(1..) {
        line.extend(piece.trim_ascii());
        if !line.starts_with(b"#") && line.pop_if(|last| *last == b'\\').is_some() {
            line.push(b' ');
            continue;
        }
        let words = shlex::bytes::split(&std::mem::take(&mut line));
        let words = words.with_context(|| format!("line {number}: a quote is not closed"))?;
        let mut words = words.into_iter().map(OsString::from_vec).peekable();
        parts.push((number, Vec::new()));
        // Hydra's files may separate programs with colons too. Any other colon is an argument.
        let is_flag = |word: &OsString| {
            word.as_bytes().starts_with(b"-") && flags::find(&word.to_string_lossy()).is_some()
        };
        while let Some(word) = words.next() {
            match parts.last_mut() {
                Some((_, part)) if word != ":" || !words.peek().is_none_or(is_flag) => part.push(word),
                _ => parts.push((number, Vec::new())),
            }
        }
    }
    parts.retain(|(_, words)| !words.is_empty());
    Ok(parts)
}
