//! The kinds of parameter: what each is in C, what a body sees, and which functions of `ferry-capi` convert it.

use std::sync::LazyLock;

use crate::families::FAMILIES;

/// C types that widen in a large-count function: the word used below, the usual type and the large one.
pub const WIDENING: &[(&str, &str, &str)] = &[
    ("COUNT", "int", "MPI_Count"),
    ("BYTES", "MPI_Aint", "MPI_Count"),
    ("DISPLACEMENT", "int", "MPI_Aint"),
    ("_LARGE", "", "_c"),
];

pub struct Kind {
    pub name: &'static str,
    pub shape: Shape,
    /// The type of each C parameter, separated by commas.
    c: &'static str,
    /// The function of `input` that checks and converts it.
    pub input: &'static str,
    /// What that function gives.
    pub rust: &'static str,
    /// The function of `output` that stores it.
    pub output: &'static str,
    /// What that function takes, for people to read.
    pub returned: &'static str,
    /// Whether it is an `int` that may be a constant of the family with the kind's name.
    pub is_family: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// An integer. An output is a pointer to one, and an array is converted item by item.
    Value,
    /// A handle in the named Rust type's table. Otherwise like a value.
    Object(&'static str),
    /// A request, which the body changes in place.
    Request,
    /// A status, which the body reads or fills in place.
    Status,
    /// Checked against the size of the call's communicator or window.
    Ranked,
    /// Declared in C exactly as given, whatever its direction.
    Verbatim,
    /// Declared as given, and never read.
    Ignored,
}

pub fn find(name: &str) -> Option<&'static Kind> {
    KINDS.iter().chain(&*CONSTANTS).find(|kind| kind.name == name)
}

/// The Rust type of the objects that handles of this C type stand for.
pub fn object_of_c_type(c_type: &str) -> Option<&'static str> {
    KINDS.iter().find_map(|kind| match kind.shape {
        Shape::Object(object) if kind.c == c_type => Some(object),
        _ => None,
    })
}

impl Kind {
    pub fn c_types(&self) -> impl Iterator<Item = &'static str> {
        self.c.split(", ")
    }

    const fn new(name: &'static str, shape: Shape, c: &'static str, rust: &'static str) -> Kind {
        Kind { name, shape, c, input: name, rust, output: name, returned: rust, is_family: false }
    }

    const fn input(mut self, input: &'static str) -> Kind {
        self.input = input;
        self
    }

    const fn output(mut self, output: &'static str, returned: &'static str) -> Kind {
        (self.output, self.returned) = (output, returned);
        self
    }
}

const fn integer(name: &'static str, c: &'static str, input: &'static str, rust: &'static str) -> Kind {
    Kind::new(name, Shape::Value, c, rust).input(input).output("integer", "impl Integer")
}

const fn object(name: &'static str, c: &'static str, object: &'static str, rust: &'static str) -> Kind {
    Kind::new(name, Shape::Object(object), c, rust).input("object").output("object", object)
}

const fn ranked(name: &'static str, c: &'static str, rust: &'static str) -> Kind {
    Kind::new(name, Shape::Ranked, c, rust)
}

const fn verbatim(name: &'static str, c: &'static str, input: &'static str, rust: &'static str) -> Kind {
    Kind::new(name, Shape::Verbatim, c, rust).input(input)
}

const fn address(name: &'static str) -> Kind {
    verbatim(name, "void *", "address", "Address").output("address", "Option<Address>")
}

const fn callback(name: &'static str, c: &'static str) -> Kind {
    verbatim(name, c, "callback", "Callback")
}

static CONSTANTS: LazyLock<Vec<Kind>> = LazyLock::new(|| {
    FAMILIES.iter().map(|(name, _)| Kind { is_family: true, ..integer(name, "int", "int", "i32") }).collect()
});

#[rustfmt::skip]
static KINDS: &[Kind] = &[
    // Any value.
    integer("int", "int", "int", "i32"),
    integer("elements", "COUNT", "long", "i64"),
    integer("bytes", "BYTES", "long", "i64"),
    integer("aint", "MPI_Aint", "long", "i64"),
    integer("offset", "MPI_Offset", "long", "i64"),
    // LOGICAL in Fortran.
    integer("flag", "int", "flag", "bool").output("integer", "bool"),
    // A place in an array, which Fortran counts from 1.
    integer("index", "int", "int", "i32"),
    // Never negative. The conversion decides the error class.
    integer("count", "COUNT", "count", "usize"),
    integer("byte_count", "BYTES", "count", "usize"),
    integer("large_count", "MPI_Count", "count", "usize"),
    integer("length", "int", "count", "usize"),
    integer("natural", "int", "natural", "usize"),
    integer("dimension", "int", "dimension", "usize"),
    integer("size", "MPI_Aint", "size", "usize"),
    integer("disp_unit", "DISPLACEMENT", "disp_unit", "usize"),
    integer("tag", "int", "tag", "u32"),
    integer("any_tag", "int", "any_tag", "Option<u32>"),

    ranked("rank", "int", "u32"),
    ranked("dest", "int", "Option<u32>"),
    ranked("source", "int", "Source"),
    ranked("root", "int", "Root"),
    ranked("own_root", "int", "u32"),
    ranked("target", "int, MPI_Aint, COUNT, MPI_Datatype", "Target"),

    object("comm", "MPI_Comm", "Communicator", "&Object<Communicator>"),
    object("group", "MPI_Group", "ProcessGroup", "&Object<ProcessGroup>"),
    object("datatype", "MPI_Datatype", "Type", "&Object<Type>"),
    object("committed", "MPI_Datatype", "Type", "&Object<Type>").input("committed"),
    object("op", "MPI_Op", "Op", "&Object<Op>"),
    object("info", "MPI_Info", "Info", "&Object<Info>"),
    object("hints", "MPI_Info", "Info", "Hints").input("hints"),
    object("errhandler", "MPI_Errhandler", "Errhandler", "&Object<Errhandler>"),
    object("message", "MPI_Message", "Message", "&Object<Message>"),
    object("win", "MPI_Win", "Window", "&Object<Window>"),
    object("file", "MPI_File", "File", "&Object<File>"),
    object("session", "MPI_Session", "Session", "&Object<Session>"),
    Kind::new("request", Shape::Request, "MPI_Request", "RequestHandle").output("request", "Request"),
    Kind::new("status", Shape::Status, "MPI_Status", "Status"),

    verbatim("buffer", "void *", "buffer", "Buffer"),
    verbatim("const_buffer", "const void *", "buffer", "Buffer"),
    verbatim("send", "const void *, COUNT, MPI_Datatype", "data", "Data"),
    verbatim("receive", "void *, COUNT, MPI_Datatype", "data", "Data"),
    verbatim("send_v", "const void *, const COUNT [], const DISPLACEMENT [], MPI_Datatype", "block", "Data"),
    verbatim("receive_v", "void *, const COUNT [], const DISPLACEMENT [], MPI_Datatype", "block", "Data"),
    verbatim("send_w", "const void *, const COUNT [], const DISPLACEMENT [], const MPI_Datatype []", "typed_block", "Data"),
    verbatim("receive_w", "void *, const COUNT [], const DISPLACEMENT [], const MPI_Datatype []", "typed_block", "Data"),
    verbatim("send_neighbor_w", "const void *, const COUNT [], const MPI_Aint [], const MPI_Datatype []", "typed_block", "Data"),
    verbatim("receive_neighbor_w", "void *, const COUNT [], const MPI_Aint [], const MPI_Datatype []", "typed_block", "Data"),

    // Opaque to Ferry. Fortran holds them in TYPE(C_PTR), INTEGER(MPI_ADDRESS_KIND) and INTEGER.
    address("pointer"),
    address("attribute"),
    address("int_attribute"),

    // Read at the call, and written by the time that its request ends.
    verbatim("kept_int", "int *", "kept_int", "KeptInt"),
    verbatim("range", "int [][3]", "range", "[i32; 3]"),
    verbatim("weight", "const int *", "weight", "usize").output("weight", "impl Integer"),

    // A string has bytes that are not UTF-8 replaced, and an os_string keeps them.
    verbatim("string", "const char *", "string", "String").output("string", "impl Text"),
    verbatim("os_string", "const char *", "os_string", "OsString"),
    verbatim("string_and_length", "char *, int *", "", "impl Text"),
    // The integer brings the room in the string, and takes away the room that the whole text needs.
    verbatim("string_and_room", "char *, int *", "", "impl Text"),
    verbatim("room_and_string", "int *, char *", "", "impl Text"),
    verbatim("word", "char *", "word", "OsString"),
    verbatim("words", "char **", "words", "Vec<OsString>"),
    verbatim("arguments", "int, char **", "arguments", "Vec<OsString>"),
    Kind::new("main_arguments", Shape::Ignored, "int *, char ***", ""),

    callback("User_function", "MPI_User_function_LARGE *"),
    callback("Copy_function", "MPI_Copy_function *"),
    callback("Delete_function", "MPI_Delete_function *"),
    callback("Comm_copy_attr_function", "MPI_Comm_copy_attr_function *"),
    callback("Comm_delete_attr_function", "MPI_Comm_delete_attr_function *"),
    callback("Type_copy_attr_function", "MPI_Type_copy_attr_function *"),
    callback("Type_delete_attr_function", "MPI_Type_delete_attr_function *"),
    callback("Win_copy_attr_function", "MPI_Win_copy_attr_function *"),
    callback("Win_delete_attr_function", "MPI_Win_delete_attr_function *"),
    callback("Comm_errhandler_function", "MPI_Comm_errhandler_function *"),
    callback("Win_errhandler_function", "MPI_Win_errhandler_function *"),
    callback("File_errhandler_function", "MPI_File_errhandler_function *"),
    callback("Session_errhandler_function", "MPI_Session_errhandler_function *"),
    callback("Grequest_query_function", "MPI_Grequest_query_function *"),
    callback("Grequest_free_function", "MPI_Grequest_free_function *"),
    callback("Grequest_cancel_function", "MPI_Grequest_cancel_function *"),
    callback("Datarep_conversion_function", "MPI_Datarep_conversion_function_LARGE *"),
    callback("Datarep_extent_function", "MPI_Datarep_extent_function *"),
    callback("T_event_cb_function", "MPI_T_event_cb_function *"),
    callback("T_event_free_cb_function", "MPI_T_event_free_cb_function *"),
    callback("T_event_dropped_cb_function", "MPI_T_event_dropped_cb_function *"),

    integer("T_cb_safety", "MPI_T_cb_safety", "int", "i32"),
    integer("T_source_order", "MPI_T_source_order", "int", "i32"),
    integer("T_enum", "MPI_T_enum", "long", "Handle"),
    integer("T_cvar_handle", "MPI_T_cvar_handle", "long", "Handle"),
    integer("T_pvar_handle", "MPI_T_pvar_handle", "long", "Handle"),
    integer("T_pvar_session", "MPI_T_pvar_session", "long", "Handle"),
    integer("T_event_registration", "MPI_T_event_registration", "long", "Handle"),
    integer("T_event_instance", "MPI_T_event_instance", "long", "Handle"),
];
