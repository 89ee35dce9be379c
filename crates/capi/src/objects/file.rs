//! Files.

use std::ops::Deref;

use ferry_runtime::file;

use super::SessionBuffer;
use super::object::kind;

/// It dereferences to the runtime's file.
pub struct File {
    pub file: file::File,
    pub amode: i32,
    pub session_buffer: SessionBuffer,
}

kind!(File, "file", 12, FILE_NULL, ERR_FILE, {
    fn context(&self) -> Option<u64> {
        Some(self.comm().context())
    }
});

impl Deref for File {
    type Target = file::File;

    fn deref(&self) -> &file::File {
        &self.file
    }
}
