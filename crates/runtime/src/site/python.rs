//! The calling thread's Python frames, in CPython 3.9 to 3.14 with a GIL.
//!
//! mpi4py releases the GIL for a call, and another thread may never give it back. So this reads the interpreter's
//! structures, as `faulthandler` does. That is safe for a thread's own frames: only it changes them, they keep their
//! code objects alive, and those do not change. The functions that it calls neither allocate nor count references.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::OnceLock;

use super::Site;

const LONGEST_PATH: usize = 512;
/// Offsets in every object, and in those of variable size.
const TYPE: usize = 8;
const LENGTH: usize = 16;

type Pointer = *const u8;

static INTERPRETER: OnceLock<Option<Interpreter>> = OnceLock::new();

struct Interpreter {
    layout: Layout,
    code_type: usize,
    is_initialized: unsafe extern "C" fn() -> c_int,
    thread_state: unsafe extern "C" fn() -> Pointer,
    line_of_frame: unsafe extern "C" fn(Pointer) -> c_int,
    line_of_instruction: unsafe extern "C" fn(Pointer, c_int) -> c_int,
    characters: unsafe extern "C" fn(Pointer, *mut u32, isize) -> isize,
}

/// Offsets in one version's structures.
struct Layout {
    /// The pointers that lead from a thread's state to its innermost frame.
    innermost: &'static [usize],
    previous: usize,
    code: usize,
    /// A frame's instruction, and a code object's first. `None` while frames were objects.
    instructions: Option<(usize, usize)>,
    file: usize,
}

/// Valid until the thread returns to Python.
pub(super) struct Frame {
    python: &'static Interpreter,
    file: Pointer,
    pub line: u32,
}

/// The frames outside mpi4py and the machinery of `import`, the innermost first.
pub(super) fn sites() -> impl Iterator<Item = Site> {
    prepare();
    let files = frames().map(|frame| (frame.with_file(|file| file.collect::<String>()), frame.line));
    files
        .filter(|(file, _)| !file.contains("/mpi4py/") && !file.starts_with("<frozen "))
        .map(|(file, line)| Site::Python { file, line })
}

/// Looks for the interpreter, once.
pub(super) fn prepare() {
    INTERPRETER.get_or_init(Interpreter::find);
}

/// Every frame, if [`prepare`] has found an interpreter. A signal handler may call it.
pub(super) fn frames() -> impl Iterator<Item = Frame> {
    INTERPRETER.get().into_iter().flatten().flat_map(Interpreter::frames)
}

impl Frame {
    pub fn with_file<T>(&self, action: impl FnOnce(&mut dyn Iterator<Item = char>) -> T) -> T {
        let mut buffer = MaybeUninit::<[u32; LONGEST_PATH]>::uninit();
        // SAFETY: a code object's file is a string. The call fills as many characters as it says.
        let characters = unsafe {
            let start = buffer.as_mut_ptr().cast();
            let length = (self.python.characters)(self.file, start, LONGEST_PATH as isize);
            std::slice::from_raw_parts(start, length.max(0) as usize)
        };
        action(&mut characters.iter().map(|it| char::from_u32(*it).unwrap_or(char::REPLACEMENT_CHARACTER)))
    }
}

impl Interpreter {
    fn find() -> Option<Self> {
        // SAFETY: each type is that of the function in `Python.h`, and the version is a static string.
        unsafe {
            let version = function::<unsafe extern "C" fn() -> *const c_char>(c"Py_GetVersion")?();
            Some(Self {
                layout: Layout::of(CStr::from_ptr(version).to_str().ok()?)?,
                code_type: symbol(c"PyCode_Type")?.addr(),
                is_initialized: function(c"Py_IsInitialized")?,
                thread_state: function(c"PyGILState_GetThisThreadState")?,
                line_of_frame: function(c"PyFrame_GetLineNumber")?,
                line_of_instruction: function(c"PyCode_Addr2Line")?,
                characters: function(c"PyUnicode_AsWideChar")?,
            })
        }
    }

    fn frames(&'static self) -> impl Iterator<Item = Frame> {
        // SAFETY: see the module. The layout is this version's.
        unsafe {
            let thread =
                ((self.is_initialized)() != 0).then(|| (self.thread_state)()).filter(|it| !it.is_null());
            let innermost =
                thread.and_then(|it| self.layout.innermost.iter().try_fold(it, |it, at| follow(it, *at)));
            std::iter::successors(innermost, |frame| follow(*frame, self.layout.previous))
                .filter_map(|frame| self.describe(frame))
        }
    }

    /// `None` for the frames that the interpreter adds for itself, which have no code or no line.
    ///
    /// # Safety
    /// The frame is on the calling thread's stack.
    unsafe fn describe(&'static self, frame: Pointer) -> Option<Frame> {
        // SAFETY: see the module. Nothing but the type is read of an object that is not code.
        unsafe {
            // From 3.14, the lowest bits are flags.
            let code = follow(frame, self.layout.code)?.map_addr(|address| address & !3);
            (!code.is_null() && follow(code, TYPE)?.addr() == self.code_type).then_some(())?;
            let line = match self.layout.instructions {
                None => (self.line_of_frame)(frame),
                Some((current, first)) => {
                    let offset = follow(frame, current)?.addr().checked_sub(code.addr() + first)?;
                    (offset / 2 < code.add(LENGTH).cast::<usize>().read()).then_some(())?;
                    (self.line_of_instruction)(code, offset as c_int)
                }
            };
            let line = u32::try_from(line).ok().filter(|line| *line > 0)?;
            let frame = Frame { python: self, file: follow(code, self.layout.file)?, line };
            (!frame.with_file(|file| file.eq("<shim>".chars()))).then_some(frame)
        }
    }
}

impl Layout {
    /// Takes a version such as `3.12.1 (main, …)`.
    fn of(version: &str) -> Option<Self> {
        let minor = version.strip_prefix("3.")?.split('.').next()?;
        let (innermost, previous, code, instructions, file): (&[usize], _, _, _, _) = match minor {
            _ if version.contains("free-threading") || size_of::<usize>() != 8 => return None,
            "9" | "10" => (&[24], 24, 32, None, 104),
            "11" => (&[56, 8], 48, 32, Some((56, 184)), 112),
            "12" => (&[56, 0], 8, 0, Some((56, 192)), 112),
            "13" => (&[72], 8, 0, Some((56, 200)), 112),
            "14" => (&[72], 8, 0, Some((56, 208)), 112),
            _ => return None,
        };
        Some(Self { innermost, previous, code, instructions, file })
    }
}

/// # Safety
/// The structure has a pointer at this offset.
unsafe fn follow(structure: Pointer, offset: usize) -> Option<Pointer> {
    // SAFETY: the caller's promise.
    Some(unsafe { structure.add(offset).cast::<Pointer>().read() }).filter(|pointer| !pointer.is_null())
}

fn symbol(name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the name is a C string. `dlerror` takes back a failure, which the program would take for its own.
    unsafe {
        let found = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        libc::dlerror();
        Some(found).filter(|found| !found.is_null())
    }
}

/// # Safety
/// `F` is the type of a pointer to this function.
unsafe fn function<F>(name: &CStr) -> Option<F> {
    // SAFETY: the caller's promise.
    symbol(name).map(|address| unsafe { std::mem::transmute_copy(&address) })
}
