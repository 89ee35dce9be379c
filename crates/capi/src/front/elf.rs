//! The programs and libraries that the loader has mapped: what they need, and where it has bound their calls.
//!
//! All of it trusts the loader's own records, and that no thread unloads a library while it is looked at.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ops::Range;
use std::sync::Mutex;

use crate::objects::lock;

const DT_NEEDED: i64 = 1;
const DT_PLTRELSZ: i64 = 2;
const DT_STRTAB: i64 = 5;
const DT_SYMTAB: i64 = 6;
const DT_RELA: i64 = 7;
const DT_RELASZ: i64 = 8;
const DT_JMPREL: i64 = 23;

/// The relocations that store a symbol's address: in data, in the GOT, and for the PLT.
const ADDRESS_RELOCATIONS: [u32; 3] =
    if cfg!(target_arch = "x86_64") { [1, 6, 7] } else { [257, 1025, 1026] };

#[derive(Clone)]
pub(super) struct Module {
    /// Empty for the program.
    pub path: CString,
    pub extent: Range<usize>,
    base: usize,
    dynamic: usize,
    /// What the loader made read-only once it had relocated it.
    relro: Range<usize>,
}

/// A word that holds the address of another module's symbol.
pub(super) struct Import {
    pub name: &'static CStr,
    slot: usize,
    is_protected: bool,
}

/// A loaded module, as a place to look symbols up: in it, and then in what it needs.
pub(super) struct Scope(*mut c_void);

#[repr(C)]
struct Relocation {
    offset: usize,
    info: u64,
    addend: i64,
}

/// Changes whenever a module is loaded.
pub(super) fn loads() -> u64 {
    let mut loads = 0;
    each_module(&mut |info| {
        loads = info.dlpi_adds;
        false
    });
    loads
}

pub(super) fn modules() -> Vec<Module> {
    let mut modules = Vec::new();
    each_module(&mut |info| {
        // SAFETY: the loader gives a string, and that many headers.
        let (path, headers) = unsafe {
            (
                CStr::from_ptr(info.dlpi_name),
                std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()),
            )
        };
        let base = info.dlpi_addr as usize;
        let span = |kind| {
            let spans = headers.iter().filter(|header| header.p_type == kind);
            let spans = spans.map(|it| base + it.p_vaddr as usize..base + (it.p_vaddr + it.p_memsz) as usize);
            spans.reduce(|all, next| all.start.min(next.start)..all.end.max(next.end)).unwrap_or_default()
        };
        let (extent, dynamic, relro) =
            (span(libc::PT_LOAD), span(libc::PT_DYNAMIC).start, span(libc::PT_GNU_RELRO));
        modules.extend((dynamic != 0).then(|| Module { path: path.into(), extent, base, dynamic, relro }));
        true
    });
    modules
}

/// Goes on while `visit` gives `true`.
fn each_module(mut visit: &mut dyn FnMut(&libc::dl_phdr_info) -> bool) {
    unsafe extern "C" fn pass_on(info: *mut libc::dl_phdr_info, _size: usize, visit: *mut c_void) -> c_int {
        // SAFETY: these are the loader's record and the pointer that it was given below.
        unsafe { c_int::from(!(*visit.cast::<&mut dyn FnMut(&libc::dl_phdr_info) -> bool>())(&*info)) }
    }
    // SAFETY: `visit` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(pass_on), (&raw mut visit).cast()) };
}

impl Module {
    /// The names of the libraries that it was linked to.
    pub fn needed(&self) -> impl Iterator<Item = &'static CStr> {
        self.entries().filter(|(tag, _)| *tag == DT_NEEDED).map(|(_, offset)| self.string(offset))
    }

    pub fn imports(&self) -> impl Iterator<Item = Import> {
        let symbols = self.address(DT_SYMTAB) as *const libc::Elf64_Sym;
        let page = rustix::param::page_size();
        let protected = self.relro.start / page * page..self.relro.end / page * page;
        let tables =
            [(DT_RELA, DT_RELASZ), (DT_JMPREL, DT_PLTRELSZ)].into_iter().flat_map(|(start, size)| {
                let first = self.address(start) as *const Relocation;
                // SAFETY: the table has that many bytes.
                (0..self.entry(size) / size_of::<Relocation>()).map(move |at| unsafe { &*first.add(at) })
            });
        tables.filter(|it| ADDRESS_RELOCATIONS.contains(&(it.info as u32)) && it.addend == 0).filter_map(
            move |it| {
                // SAFETY: a relocation names a symbol of its module's table.
                let symbol = unsafe { &*symbols.add((it.info >> 32) as usize) };
                let (name, slot) = (self.string(symbol.st_name as usize), self.base + it.offset);
                (symbol.st_shndx == 0).then(|| Import { name, slot, is_protected: protected.contains(&slot) })
            },
        )
    }

    fn entries(&self) -> impl Iterator<Item = (i64, usize)> {
        // SAFETY: the dynamic section is pairs of words, up to one whose tag is zero.
        let entry = |at| unsafe { *(self.dynamic as *const [usize; 2]).add(at) };
        (0..).map(entry).map(|[tag, value]| (tag as i64, value)).take_while(|(tag, _)| *tag != 0)
    }

    fn entry(&self, wanted: i64) -> usize {
        self.entries().find(|(tag, _)| *tag == wanted).map_or(0, |(_, value)| value)
    }

    /// The loader has added the base to these entries, except where the section is read-only.
    fn address(&self, tag: i64) -> usize {
        let value = self.entry(tag);
        if self.extent.contains(&value) { value } else { self.base + value }
    }

    fn string(&self, offset: usize) -> &'static CStr {
        // SAFETY: the offset is from the module's own tables.
        unsafe { CStr::from_ptr((self.address(DT_STRTAB) + offset) as *const c_char) }
    }
}

impl Import {
    /// Until a lazy binding is made, this is an address within the module itself.
    pub fn target(&self) -> usize {
        // SAFETY: the slot is a word of the module.
        unsafe { (self.slot as *const usize).read_volatile() }
    }

    /// `target` must be a function with the same meaning.
    pub fn bind(&self, target: usize) -> std::io::Result<()> {
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let (_alone, page) = (lock(&ONE_AT_A_TIME), rustix::param::page_size());
        let protect = |access| {
            // SAFETY: the page holds data, and is made writable only for the store below.
            let failed = self.is_protected
                && unsafe { libc::mprotect((self.slot / page * page) as _, page, access) } != 0;
            if failed { Err(std::io::Error::last_os_error()) } else { Ok(()) }
        };
        protect(libc::PROT_READ | libc::PROT_WRITE)?;
        // SAFETY: the slot is an aligned word that the loader itself writes while other threads run.
        unsafe { (self.slot as *mut usize).write_volatile(target) };
        protect(libc::PROT_READ)
    }
}

impl Scope {
    /// The program, the preloaded libraries, and those opened with `RTLD_GLOBAL`.
    pub fn global() -> Option<Scope> {
        Self::open(std::ptr::null())
    }

    /// `None` unless the library is loaded.
    pub fn of(library: &CStr) -> Option<Scope> {
        Self::open(library.as_ptr())
    }

    pub fn find(&self, name: &CStr) -> Option<usize> {
        // SAFETY: the handle is open. The second call clears the error, which the program might take for its own.
        let address = unsafe { (libc::dlsym(self.0, name.as_ptr()), libc::dlerror()).0 };
        Some(address as usize).filter(|address| *address != 0)
    }

    /// The value of a symbol that is an `int`.
    pub fn find_int(&self, name: &CStr) -> Option<c_int> {
        // SAFETY: the caller names a symbol of Ferry's own fronts.
        self.find(name).map(|address| unsafe { *(address as *const c_int) })
    }

    fn open(name: *const c_char) -> Option<Scope> {
        // SAFETY: the name is a C string or null, and nothing new is loaded.
        let handle = unsafe { (libc::dlopen(name, libc::RTLD_LAZY | libc::RTLD_NOLOAD), libc::dlerror()).0 };
        (!handle.is_null()).then(|| Scope(handle))
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and is not used again.
        unsafe { libc::dlclose(self.0) };
    }
}
