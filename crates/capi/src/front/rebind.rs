//! Gives each caller its own ABI's functions, in a process that has loaded several fronts.
//!
//! Every front exports `MPI_Send`, and the loader binds a caller to the first that it finds. So once there are two,
//! each module's imports are bound again, by the library that the module was linked to. Most go straight to the
//! engine's entry points. The fronts' stubs then serve only modules that were loaded later, and lead to
//! [`dispatch`], which binds those too.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{LazyLock, Mutex};

use ferry_runtime::site::Return;

use super::elf::{self, Module, Scope};
use super::{AbiNumber, function_at, stub, trampoline};
use crate::abi::ALL;
use crate::entries::{FUNCTIONS, JUMP_TABLES};
use crate::objects::lock;
use crate::process;

/// What the jump tables held before the trampoline.
static ENTRY_POINTS: LazyLock<[Vec<usize>; ALL.len()]> =
    LazyLock::new(|| JUMP_TABLES.map(|table| table.iter().map(|slot| slot.load(Relaxed) as usize).collect()));
/// The loader's count of loads at the last scan.
static SCANNED: AtomicU64 = AtomicU64::new(0);
/// The modules that were found bound to another ABI, each with its own.
static CORRECTED: Mutex<Vec<(Range<usize>, AbiNumber)>> = Mutex::new(Vec::new());
static HAS_SEVERAL_FRONTS: AtomicBool = AtomicBool::new(false);
static ANY_CORRECTED: AtomicBool = AtomicBool::new(false);
/// The profilers that have been warned of.
static BYPASSED: Mutex<BTreeSet<CString>> = Mutex::new(BTreeSet::new());

const FIX: &str = "Build both with the same MPI library";

/// An import that the loader had bound, or would have, to another ABI.
struct Correction {
    caller: Module,
    abi: AbiNumber,
    name: &'static CStr,
    /// Where it was bound, and that module's ABI.
    wrong: (Module, AbiNumber),
    /// Which function, if it was bound to a front's own stub.
    function: Option<usize>,
}

pub(super) fn watch_bindings() {
    HAS_SEVERAL_FRONTS.store(true, Relaxed);
    watch_calls();
    scan();
}

/// Leads every call to [`dispatch`], even those that were bound straight to the engine. The hook must be on.
pub(crate) fn watch_callers() {
    watch_calls();
    if HAS_SEVERAL_FRONTS.load(Relaxed) {
        scan();
    }
}

/// Leads every stub to [`dispatch`].
fn watch_calls() {
    LazyLock::force(&ENTRY_POINTS);
    JUMP_TABLES
        .iter()
        .flat_map(|table| table.iter())
        .for_each(|slot| slot.store(trampoline::address(), Relaxed));
}

/// The entry point for a call that has come through this slot of a jump table, and will return to `caller` with
/// this `stack` pointer.
pub(super) extern "C" fn dispatch(slot: usize, caller: usize, stack: usize) -> usize {
    let place =
        |abi: AbiNumber| Some(slot.checked_sub(JUMP_TABLES[abi].as_ptr() as usize)? / size_of::<usize>());
    let found = (0..ALL.len()).find_map(|abi| Some((abi, place(abi).filter(|place| *place < FUNCTIONS)?)));
    let (front, function) = found.expect("only a stub leads here");
    // SAFETY: the trampoline has read them, and the entry point that it jumps to takes them.
    crate::hook::note_caller(unsafe { Return::new(caller, stack) });
    if HAS_SEVERAL_FRONTS.load(Relaxed) {
        dispatch_among_fronts(front, function, caller)
    } else {
        ENTRY_POINTS[front][function]
    }
}

#[inline(never)]
fn dispatch_among_fronts(front: AbiNumber, function: usize, caller: usize) -> usize {
    let corrections = if elf::loads() == SCANNED.load(Relaxed) { Vec::new() } else { scan() };
    let known = || lock(&CORRECTED).iter().rfind(|(extent, _)| extent.contains(&caller)).map(|it| it.1);
    // A call by a module's last jump shows no return address in that module.
    let importer = || {
        let mut importers =
            corrections.iter().filter(|it| it.wrong.1 == front && it.function == Some(function));
        let first = importers.next()?;
        importers.find(|other| other.abi != first.abi).inspect(|other| other.refuse());
        Some(first.abi)
    };
    // The other ABI's code has already seen the arguments.
    corrections
        .iter()
        .find(|it| it.function.is_none() && it.wrong.0.extent.contains(&caller))
        .inspect(|it| it.refuse());
    let abi = ANY_CORRECTED.load(Relaxed).then(known).flatten().or_else(importer).unwrap_or(front);
    ENTRY_POINTS[abi][function]
}

/// Takes no lock of its own while it asks the loader, whose lock a library's constructor holds.
fn scan() -> Vec<Correction> {
    let (loads, modules, global) = (elf::loads(), elf::modules(), Scope::global());
    let in_global = |name: &CStr| global.as_ref()?.find(name);
    let holder = |address| modules.iter().position(|module| module.extent.contains(&address));
    let linked: Vec<_> = modules.iter().map(|_| std::cell::OnceCell::new()).collect();
    let linked = |at: usize| linked[at].get_or_init(|| linked_abi(&modules[at])).as_ref();
    let mut corrections = Vec::new();
    for (at, module) in modules.iter().enumerate() {
        let imports: Vec<_> = module.imports().filter(|import| is_mpi(import.name)).collect();
        let Some((abi, libraries)) = imports.first().and_then(|_| linked(at)) else { continue };
        // Later modules may be bound to a profiler or a Fortran library, so its own calls stay watched.
        let is_interposer = imports
            .iter()
            .any(|import| wraps(import.name, |name| in_global(name).and_then(holder) == Some(at)));
        for import in imports {
            let Some(own) = libraries.iter().find_map(|library| library.find(import.name)) else { continue };
            let bound = Some(import.target()).filter(|target| !module.extent.contains(target));
            let mut target = bound.or_else(|| in_global(import.name)).unwrap_or(own);
            let other = holder(target).and_then(|holder| Some((holder, linked(holder)?.0)));
            if let Some((holder, other)) = other.filter(|(_, other)| other != abi) {
                let (caller, wrong) = (module.clone(), (modules[holder].clone(), other));
                let function = function_at(other, target);
                corrections.push(Correction { caller, abi: *abi, name: import.name, wrong, function });
                target = own;
            }
            if crate::hook::is_on() {
                // Only a stub lets the hook see the caller.
                let function = ENTRY_POINTS[*abi].iter().position(|entry| *entry == target);
                target = function.map_or(target, |function| stub(*abi, function));
            } else if let Some(function) = function_at(*abi, target).filter(|_| !is_interposer) {
                target = ENTRY_POINTS[*abi][function];
            }
            if bound != Some(target) && import.bind(target).is_err() {
                corrections.last().filter(|last| last.name == import.name).inspect(|last| last.refuse());
            }
        }
    }
    corrections.iter().for_each(Correction::record);
    SCANNED.store(loads, Relaxed);
    corrections
}

/// The ABI that a module was built for, and the libraries of that ABI that it was linked to.
fn linked_abi(module: &Module) -> Option<(AbiNumber, Vec<Scope>)> {
    let abi_of = |scope: &Scope| scope.find_int(c"ferry_front").map(|number| number as AbiNumber);
    let front = Scope::of(&module.path)
        .filter(|own| own.find(c"ferry_front").is_some_and(|at| module.extent.contains(&at)));
    // An MPI library says more than one that merely uses MPI.
    let mut needed: Vec<_> = module.needed().collect();
    needed.sort_by_key(|name| !name.to_string_lossy().rsplit('/').next().is_some_and(is_mpi_library));
    let scopes = front.into_iter().chain(needed.into_iter().filter_map(Scope::of));
    let scopes: Vec<_> = scopes.filter_map(|scope| Some((abi_of(&scope)?, scope))).collect();
    let abi = scopes.first()?.0;
    Some((abi, scopes.into_iter().filter(|(other, _)| *other == abi).map(|(_, scope)| scope).collect()))
}

fn is_mpi_library(name: &str) -> bool {
    name.starts_with("libmpi") || name.starts_with("libferry_")
}

/// In C's spelling or any of Fortran's. The sentinels that are variables have the same values in every front.
fn is_mpi(name: &CStr) -> bool {
    let starts =
        |start: &[u8]| name.to_bytes().get(..start.len()).is_some_and(|it| it.eq_ignore_ascii_case(start));
    [&b"mpi_"[..], b"pmpi_", b"mpix_", b"pmpix_"].into_iter().any(starts)
}

/// Whether a module that calls `PMPI_Send` `defines` `MPI_Send` or `mpi_send_`.
fn wraps(import: &CStr, defines: impl Fn(&CStr) -> bool) -> bool {
    let Some(name) = import.to_str().ok().and_then(|name| name.strip_prefix(['P', 'p'])) else {
        return false;
    };
    let spellings = [name.to_owned(), name.to_ascii_lowercase() + "_"];
    spellings.into_iter().filter_map(|name| CString::new(name).ok()).any(|name| defines(&name))
}

impl Correction {
    fn record(&self) {
        let (mut corrected, entry) = (lock(&CORRECTED), (self.caller.extent.clone(), self.abi));
        if corrected.last() != Some(&entry) {
            corrected.push(entry);
        }
        ANY_CORRECTED.store(true, Relaxed);
        // Only a profiler, besides a front, defines a name in C's spelling.
        let has = |is_case: fn(&u8) -> bool| self.name.to_bytes().iter().any(is_case);
        let is_profiler =
            self.function.is_none() && has(u8::is_ascii_uppercase) && has(u8::is_ascii_lowercase);
        if is_profiler && lock(&BYPASSED).insert(self.wrong.0.path.clone()) {
            eprintln!("ferry: warning: {}, so it does not see those calls. {}", self.conflict(), FIX);
        }
    }

    fn refuse(&self) -> ! {
        process::abort(1, &format!("{}, and the loader has joined the two. {}", self.conflict(), FIX))
    }

    fn conflict(&self) -> String {
        let (caller, callee) = (file_name(&self.caller), file_name(&self.wrong.0));
        let (name, own, other) = (self.name.to_string_lossy(), ALL[self.abi].name, ALL[self.wrong.1].name);
        format!("{caller} calls {name} on the {own}, but {callee} defines it for the {other}")
    }
}

fn file_name(module: &Module) -> String {
    let path = module.path.to_string_lossy();
    path.rsplit('/').next().filter(|name| !name.is_empty()).unwrap_or("the program").into()
}
