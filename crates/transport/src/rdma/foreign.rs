//! Declares a C library's functions, structures and constants, so that it is needed only at run time.
//!
//! Each declaration also yields a C assertion. The `tiers` tests compile those with the library's own headers.

use std::ffi::{CStr, CString, c_char, c_void};
use std::io;
use std::ptr::NonNull;

/// It is never unloaded.
pub struct Library(NonNull<c_void>);

impl Library {
    pub fn load(name: &CStr) -> io::Result<Self> {
        // SAFETY: the name is a C string, and that of a system library.
        NonNull::new(unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL) })
            .map(Self)
            .ok_or_else(last_error)
    }

    pub fn is_loaded(name: &CStr) -> bool {
        // SAFETY: the name is a C string, and nothing is loaded.
        !unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }.is_null()
    }

    /// A symbol's version fixes the layouts that it takes, whatever the library's age.
    pub fn symbol(&self, name: &str, version: &CStr) -> io::Result<NonNull<c_void>> {
        let name = CString::new(name)?;
        // SAFETY: the handle is open, and both names are C strings.
        NonNull::new(unsafe { libc::dlvsym(self.0.as_ptr(), name.as_ptr(), version.as_ptr()) })
            .ok_or_else(last_error)
    }
}

/// # Safety
/// `text` is null or a C string.
pub unsafe fn string(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    if text.is_null() { String::new() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy().into() }
}

fn last_error() -> io::Error {
    // SAFETY: dlerror gives null or a C string.
    io::Error::other(unsafe { string(libc::dlerror()) })
}

/// A table of functions, each with its symbol version, and `resolve` to fill it.
macro_rules! functions {
    ($($version:literal $name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub struct Functions {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl Functions {
            pub fn resolve(library: &$crate::rdma::foreign::Library) -> std::io::Result<Self> {
                Ok(Self {$(
                    // SAFETY: this version of the symbol has this signature.
                    $name: unsafe {
                        std::mem::transmute::<std::ptr::NonNull<c_void>, unsafe extern "C" fn($($argument),*) $(-> $result)?>(
                            library.symbol(stringify!($name), $version)?,
                        )
                    },
                )*})
            }
        }
    };
}

/// Structures under their C names. A field is followed by its C path where that differs, and one that starts
/// with `_` only fills space. `whole` ones are made here; of a `start`, later fields are left out.
macro_rules! structures {
    ($($extent:ident $name:ident { $($field:ident $($path:literal)?: $type:ty,)* })*) => {
        $(
            #[repr(C)]
            #[derive(Clone, Copy)]
            #[allow(non_camel_case_types)]
            pub struct $name {
                $(pub $field: $type,)*
            }

            $crate::rdma::foreign::structures!(@$extent $name);
        )*

        #[cfg(all(test, feature = "tiers"))]
        fn layout_assertions() -> Vec<String> {
            let mut assertions = Vec::new();
            $(
                let (name, size) = (stringify!($name), size_of::<$name>());
                let relation = if stringify!($extent) == "whole" { "==" } else { ">=" };
                assertions.push(format!("sizeof(struct {name}) {relation} {size}"));
                $(
                    let path = [$($path,)? stringify!($field)][0];
                    let (offset, size) = (std::mem::offset_of!($name, $field), size_of::<$type>());
                    if !path.starts_with('_') {
                        assertions.push(format!("offsetof(struct {name}, {path}) == {offset}"));
                        assertions.push(format!("sizeof(((struct {name} *)0)->{path}) == {size}"));
                    }
                )*
            )*
            assertions
        }
    };
    (@start $name:ident) => {};
    (@whole $name:ident) => {
        impl Default for $name {
            fn default() -> Self {
                // SAFETY: a whole structure has only integers and raw pointers.
                unsafe { std::mem::zeroed() }
            }
        }
    };
}

macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)*) => {
        $(pub const $name: $type = $value;)*

        #[cfg(all(test, feature = "tiers"))]
        fn constant_assertions() -> Vec<String> {
            vec![$(format!("(unsigned long long)({}) == {}ULL", stringify!($name), $name as u64)),*]
        }
    };
}

pub(crate) use {constants, functions, structures};

/// Compiles the assertions with the headers, and then one false assertion, which must be what fails.
#[cfg(all(test, feature = "tiers"))]
pub fn check_assertions(headers: &[&str], assertions: impl IntoIterator<Item = String>) {
    use std::io::Write;
    use std::process::{Command, Stdio};

    let compile = |source: &str| {
        let mut command = Command::new("cc");
        command.args(["-fsyntax-only", "-xc", "-"]).stdin(Stdio::piped()).stderr(Stdio::piped());
        let mut compiler = command.spawn().unwrap();
        compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
        let output = compiler.wait_with_output().unwrap();
        output.status.success().then_some(()).ok_or(String::from_utf8(output.stderr).unwrap())
    };
    let includes = ["stddef.h"].iter().chain(headers).map(|header| format!("#include <{header}>\n"));
    let assertions =
        assertions.into_iter().map(|assertion| format!("_Static_assert({assertion}, \"{assertion}\");\n"));
    let source: String = includes.chain(assertions).collect();
    compile(&source).unwrap_or_else(|errors| panic!("{errors}"));
    assert!(compile(&source.replacen("==", "!=", 1)).unwrap_err().contains("static assertion failed"));
}
