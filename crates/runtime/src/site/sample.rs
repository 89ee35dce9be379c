//! The stack of another process, which `ptrace` stops for as long as it takes to copy that.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use addr2line::gimli::{
    BaseAddresses, CfaRule, EhFrame, NativeEndian, Register, RegisterRule, UnwindContext, UnwindSection,
    Vendor,
};
use object::{Object, ObjectSection, ReadCache};

use super::maps::{self, Images, Mapping};
use super::{DEEPEST, Site};

const STACK_COPIED: usize = 1 << 20;
/// A thread in a system call on a dead file system never stops.
const STOP_PATIENCE: Duration = Duration::from_millis(500);

/// For each of DWARF's register numbers, its place in the kernel's list. The last is the program counter.
#[cfg(target_arch = "x86_64")]
const PLACES: [usize; 17] = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16];
#[cfg(target_arch = "aarch64")]
const PLACES: [usize; 33] = [
    0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28,
    29, 30, 31, 32,
];
const COUNTER: usize = PLACES.len() - 1;
const STACK_POINTER: usize = if cfg!(target_arch = "x86_64") { 7 } else { 31 };
const RETURN_ADDRESS: usize = if cfg!(target_arch = "x86_64") { 16 } else { 30 };
/// AArch64 may sign a return address in its upper bits.
const ADDRESS_BITS: u64 = if cfg!(target_arch = "x86_64") { u64::MAX } else { (1 << 48) - 1 };

type Registers = [u64; PLACES.len()];

/// Takes stacks, and keeps each file's tables for the next.
#[derive(Default)]
pub struct Sampler(HashMap<OsString, Option<Table>>);

/// A file's `.eh_frame`, and its address.
struct Table(Vec<u8>, u64);

/// A thread at one moment.
struct Snapshot {
    registers: Registers,
    stack: Vec<u8>,
    stack_start: u64,
}

impl Sampler {
    /// The stack of the process's first thread, the innermost call first. `None` if this process may not trace it.
    pub fn stack_of(&mut self, pid: u32) -> Option<Vec<Site>> {
        let memory = File::open(format!("/proc/{pid}/mem")).ok()?;
        let mut snapshot = while_stopped(pid as i32, |registers| {
            let (mut stack, stack_start) = (vec![0; STACK_COPIED], registers[STACK_POINTER]);
            let length = memory.read_at(&mut stack, stack_start).unwrap_or(0);
            stack.truncate(length);
            Snapshot { registers, stack, stack_start }
        })?;
        let (lines, mut images) = (std::fs::read(format!("/proc/{pid}/maps")).ok()?, Images::default());
        let mappings = lines.split(|byte| *byte == b'\n').filter_map(Mapping::parse);
        let mappings: Vec<_> = mappings.filter_map(|it| Some((images.header_of(&it)?, it))).collect();
        let locate = |address: u64| {
            let (header, mapping) = mappings.iter().find(|(_, it)| it.range.contains(&(address as usize)))?;
            let mut start = [0; 18];
            memory.read_exact_at(&mut start, *header as u64).ok()?;
            Some((OsStr::from_bytes(mapping.path), address - maps::shift(*header, start) as u64))
        };
        let (mut sites, mut next) = (Vec::new(), Some(snapshot.registers[COUNTER]));
        while let Some((file, address)) = next.filter(|_| sites.len() < DEEPEST).and_then(locate) {
            sites.push(Site::Code { file: file.into(), address });
            let table = self.0.entry(file.into()).or_insert_with(|| Table::of(file));
            // A return address may belong to the next line.
            next = table.as_ref().and_then(|table| table.unwind(address, &mut snapshot)?.checked_sub(1));
        }
        Some(sites)
    }
}

impl Table {
    fn of(file: &OsStr) -> Option<Self> {
        let cache = ReadCache::new(File::open(file).ok()?);
        let object = object::File::parse(&cache).ok()?;
        let section = object.section_by_name(".eh_frame")?;
        Some(Self(section.data().ok()?.into(), section.address()))
    }

    /// Gives the registers the values that they have in the caller, and gives the return address.
    fn unwind(&self, address: u64, snapshot: &mut Snapshot) -> Option<u64> {
        let (mut section, bases) =
            (EhFrame::new(&self.0, NativeEndian), BaseAddresses::default().set_eh_frame(self.1));
        if cfg!(target_arch = "aarch64") {
            section.set_vendor(Vendor::AArch64);
        }
        let mut context = UnwindContext::new();
        let row =
            section.unwind_info_for_address(&bases, &mut context, address, EhFrame::cie_from_offset).ok()?;
        let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else { return None };
        let before = snapshot.registers;
        let frame = before.get(usize::from(register.0))?.wrapping_add_signed(offset);
        for (Register(number), rule) in row.registers() {
            let value = match *rule {
                RegisterRule::Offset(offset) => snapshot.word(frame.wrapping_add_signed(offset)),
                RegisterRule::Register(other) => before.get(usize::from(other.0)).copied(),
                RegisterRule::SameValue => continue,
                _ => None,
            };
            if let Some(register) = snapshot.registers.get_mut(usize::from(*number)) {
                *register = value.unwrap_or(0);
            }
        }
        snapshot.registers[STACK_POINTER] = frame;
        Some(snapshot.registers[RETURN_ADDRESS] & ADDRESS_BITS)
    }
}

impl Snapshot {
    fn word(&self, address: u64) -> Option<u64> {
        let bytes = self.stack.get(address.checked_sub(self.stack_start)? as usize..)?;
        bytes.first_chunk().copied().map(u64::from_ne_bytes)
    }
}

fn while_stopped<T>(pid: i32, action: impl FnOnce(Registers) -> T) -> Option<T> {
    let (mut words, deadline) = ([0u64; 34], Instant::now() + STOP_PATIENCE);
    // SAFETY: the kernel writes only to `words`, within the given length, and to `stop`, which is valid as all zeros.
    unsafe {
        let request = |request, data: usize| libc::ptrace(request, pid, 0usize, data) == 0;
        (request(libc::PTRACE_SEIZE, 0) && request(libc::PTRACE_INTERRUPT, 0)).then_some(())?;
        let mut stop: libc::siginfo_t = std::mem::zeroed();
        // An exit is left for the parent's own wait.
        let flags = libc::WSTOPPED | libc::WNOHANG | libc::__WALL;
        while libc::waitid(libc::P_PID, pid as u32, &mut stop, flags) == 0 && stop.si_pid() == 0 {
            (Instant::now() < deadline).then(|| std::thread::sleep(Duration::from_micros(200)))?;
        }
        let mut list = libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: size_of_val(&words) };
        let is_read =
            libc::ptrace(libc::PTRACE_GETREGSET, pid, libc::NT_PRSTATUS as usize, &raw mut list) == 0;
        let result = is_read.then(|| action(PLACES.map(|place| words[place])));
        // If a signal stopped it first, it must still get that.
        let signal = if stop.si_status() >> 8 == 0 { stop.si_status() } else { 0 };
        request(libc::PTRACE_DETACH, signal as usize);
        result
    }
}
