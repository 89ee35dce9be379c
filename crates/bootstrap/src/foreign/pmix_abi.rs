//! The layouts and constants of `pmix_common.h` that Ferry uses.

use std::ffi::{CStr, c_int};

pub const SUCCESS: c_int = 0;
pub const RANK_WILDCARD: u32 = u32::MAX - 1;
pub const GLOBAL: u8 = 3;
pub const BOOL: u16 = 1;
pub const UINT32: u16 = 14;
pub const BYTE_OBJECT: u16 = 27;
pub const APPNUM: &CStr = c"pmix.appnum";
pub const JOB_SIZE: &CStr = c"pmix.job.size";
pub const UNIV_SIZE: &CStr = c"pmix.univ.size";
pub const COLLECT_DATA: &CStr = c"pmix.collect";
pub const IMMEDIATE: &CStr = c"pmix.immediate";

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Proc {
    pub nspace: [u8; 256],
    pub rank: u32,
}

#[repr(C)]
pub struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

#[repr(C)]
pub struct Value {
    pub kind: u16,
    pub data: Data,
}

#[repr(C)]
pub union Data {
    pub flag: bool,
    pub number: u32,
    pub bytes: Bytes,
    largest: [usize; 3],
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Bytes {
    pub start: *const u8,
    pub length: usize,
}

impl Info {
    /// An option that is switched on.
    pub fn flag(name: &CStr) -> Self {
        let mut info =
            Self { key: [0; 512], flags: 0, value: Value { kind: BOOL, data: Data { largest: [0; 3] } } };
        info.key[..name.count_bytes()].copy_from_slice(name.to_bytes());
        info.value.data.flag = true;
        info
    }
}

#[cfg(all(test, feature = "tiers"))]
mod tests {
    use std::io::Write;
    use std::mem::offset_of;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn layouts_and_constants_match_the_header() {
        let numbers = [
            ("PMIX_SUCCESS", SUCCESS as usize),
            ("PMIX_RANK_WILDCARD", RANK_WILDCARD as usize),
            ("PMIX_GLOBAL", GLOBAL.into()),
            ("PMIX_BOOL", BOOL.into()),
            ("PMIX_UINT32", UINT32.into()),
            ("PMIX_BYTE_OBJECT", BYTE_OBJECT.into()),
            ("sizeof(pmix_scope_t)", size_of_val(&GLOBAL)),
            ("sizeof(pmix_data_type_t)", size_of_val(&BOOL)),
            ("sizeof(pmix_proc_t)", size_of::<Proc>()),
            ("sizeof(pmix_info_t)", size_of::<Info>()),
            ("sizeof(pmix_value_t)", size_of::<Value>()),
            ("offsetof(pmix_proc_t, rank)", offset_of!(Proc, rank)),
            ("offsetof(pmix_info_t, flags)", offset_of!(Info, flags)),
            ("offsetof(pmix_info_t, value)", offset_of!(Info, value)),
            ("offsetof(pmix_value_t, data)", offset_of!(Value, data)),
            ("offsetof(pmix_byte_object_t, size)", offset_of!(Bytes, length)),
        ];
        let names = [
            ("APPNUM", APPNUM),
            ("JOB_SIZE", JOB_SIZE),
            ("UNIV_SIZE", UNIV_SIZE),
            ("COLLECT_DATA", COLLECT_DATA),
            ("IMMEDIATE", IMMEDIATE),
        ];
        let numbers =
            numbers.map(|(theirs, ours)| format!("_Static_assert(({theirs}) == {ours}, \"{theirs}\");\n"));
        let names = names.map(|(theirs, ours)| {
            format!("_Static_assert(!__builtin_strcmp(PMIX_{theirs}, {ours:?}), \"{theirs}\");\n")
        });
        let source =
            format!("#include <stddef.h>\n#include <pmix.h>\n{}{}", numbers.concat(), names.concat());

        let compile = "cc -fsyntax-only $(pkg-config --cflags pmix) -x c -";
        let mut compiler = Command::new("sh").args(["-c", compile]).stdin(Stdio::piped()).spawn().unwrap();
        compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
        assert!(compiler.wait().unwrap().success());
    }
}
