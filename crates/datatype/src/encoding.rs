//! A datatype's plan as bytes, so that a window's target can apply it.
//!
//! The first byte is a `Basic`: the type's element, or `MPI_PACKED` if it has several. A predefined type ends there.
//! The rest is little-endian 64-bit words: lower bound, extent, offset, then entries, of which the last is the root.
//!
//! | entry | words |
//! |---|---|
//! | runs | 0, count, then (size, offset) for each |
//! | repeat | 1, count, stride, (earlier entry, offset) |
//! | list | 2, count, then (earlier entry, offset) for each |
//!
//! No size or bound of the data travels: decoding works them out, so the sender cannot misstate them.

use std::collections::HashMap;

use crate::datatype::Origin;
use crate::plan::{Form, Plan};
use crate::shape::Shape;
use crate::signature::Signature;
use crate::{Basic, Datatype, Error, MAX_DEPTH};

const RUNS: usize = 0;
const REPEAT: usize = 1;
const LIST: usize = 2;

/// A constructor adds one list to a plan's depth. Any other level at least doubles the size.
const MAX_PLAN_DEPTH: usize = MAX_DEPTH + 64;

impl Datatype {
    /// Appends the layout and the element type to `out`. The constructors are left out.
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.push(self.element().unwrap_or(Basic::Packed) as u8);
        if self.as_predefined().is_some() {
            return;
        }
        let plan = &self.node().shape.plan;
        let mut encoder = Encoder { out, entries: 0, shared: HashMap::new() };
        encoder.words([self.lower_bound(), self.extent(), plan.offset].map(|word| word as usize));
        encoder.entry(plan);
    }

    /// Rebuilds a type from exactly the bytes of [`Datatype::encode`], which need not be trusted: whatever they
    /// are, the result touches nothing outside its [`Datatype::span`], and takes memory in proportion to them.
    pub fn decode(bytes: &[u8]) -> Result<Datatype, Error> {
        let (&element, rest) = bytes.split_first().ok_or(Error::Malformed)?;
        let element = *Basic::ALL.get(usize::from(element)).ok_or(Error::Malformed)?;
        if rest.is_empty() {
            return Ok(element.into());
        }
        let mut decoder = Decoder { rest, entries: Vec::new() };
        let [lower_bound, extent, offset] = decoder.words()?.map(|word| word as isize);
        while !decoder.rest.is_empty() {
            decoder.entry()?;
        }
        let (root, depth) = decoder.entries.pop().ok_or(Error::Malformed)?;
        let shape = root.shifted(offset)?.resized(lower_bound, extent)?;
        if element.size() == 0 || !shape.plan.size.is_multiple_of(element.size()) {
            return Err(Error::Malformed);
        }
        let signature = Signature::uniform(element, shape.plan.size / element.size());
        Datatype::derive(shape, signature, depth, Origin::Bare)
    }
}

struct Encoder<'a> {
    out: &'a mut Vec<u8>,
    entries: usize,
    /// The entries of the lists written so far. Written once for each use, nested ones would grow exponentially.
    shared: HashMap<*const (), usize>,
}

impl Encoder<'_> {
    /// Writes a plan without its offset, after whatever it refers to, and returns its entry's number.
    fn entry(&mut self, plan: &Plan) -> usize {
        let list = match &plan.form {
            Form::Runs(runs) => Some(runs.as_ptr().cast()),
            Form::Scatter(offsets) => Some(offsets.as_ptr().cast()),
            Form::List(parts) => Some(parts.as_ptr().cast()),
            _ => None,
        };
        if let Some(&entry) = list.and_then(|list| self.shared.get(&list)) {
            return entry;
        }
        match &plan.form {
            Form::Run => self.words([RUNS, 1, plan.size, 0]),
            &Form::Split { head, gap } => self.words([RUNS, 2, head, 0, plan.size - head, head + gap]),
            Form::Scatter(offsets) => {
                self.words([RUNS, offsets.len()]);
                self.words(offsets.iter().flat_map(|&offset| [plan.size / offsets.len(), offset as usize]));
            }
            Form::Runs(runs) => {
                self.words([RUNS, runs.len()]);
                self.words(runs.iter().flat_map(|run| [run.item.size, run.item.offset as usize]));
            }
            Form::Repeat { stride, item } => {
                let entry = self.entry(item);
                self.words([REPEAT, plan.size / item.size, *stride as usize, entry, item.offset as usize]);
            }
            Form::List(parts) => {
                let mut words = vec![LIST, parts.len()];
                for part in parts.iter() {
                    words.extend([self.entry(&part.item), part.item.offset as usize]);
                }
                self.words(words);
            }
        }
        self.shared.extend(list.map(|list| (list, self.entries)));
        self.entries += 1;
        self.entries - 1
    }

    fn words(&mut self, words: impl IntoIterator<Item = usize>) {
        for word in words {
            self.out.extend_from_slice(&word.to_le_bytes());
        }
    }
}

struct Decoder<'a> {
    rest: &'a [u8],
    /// Each with its depth.
    entries: Vec<(Shape, usize)>,
}

impl Decoder<'_> {
    fn entry(&mut self) -> Result<(), Error> {
        let [kind, count] = self.words()?;
        let mut depth = 0;
        let shape = match kind {
            RUNS => Shape::join((0..count).map(|_| {
                let [size, offset] = self.words()?;
                Shape::of(Basic::Byte).repeated(size, 1)?.shifted(offset as isize)
            }))?,
            REPEAT => {
                let [stride] = self.words()?;
                self.reference(&mut depth)?.repeated(count, stride as isize)?
            }
            LIST => Shape::join((0..count).map(|_| self.reference(&mut depth)))?,
            _ => return Err(Error::Malformed),
        };
        if depth > MAX_PLAN_DEPTH {
            return Err(Error::TooDeep);
        }
        self.entries.push((shape, depth));
        Ok(())
    }

    /// Reads a reference, and raises `depth` to be above it.
    fn reference(&mut self, depth: &mut usize) -> Result<Shape, Error> {
        let [entry, offset] = self.words()?;
        let (shape, below) = self.entries.get(entry).ok_or(Error::Malformed)?;
        *depth = (*depth).max(below + 1);
        shape.clone().shifted(offset as isize)
    }

    fn words<const N: usize>(&mut self) -> Result<[usize; N], Error> {
        let mut words = [0; N];
        for word in &mut words {
            let (bytes, rest) = self.rest.split_first_chunk().ok_or(Error::Malformed)?;
            (*word, self.rest) = (usize::from_le_bytes(*bytes), rest);
        }
        Ok(words)
    }
}
