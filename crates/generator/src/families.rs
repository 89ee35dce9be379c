//! The families of integer constants whose values differ between ABIs. A parameter whose kind is a family's name is
//! converted at the boundary.

/// Each family's members, without `MPI_`. One that ends in `_` stands for all that start so.
pub const FAMILIES: &[(&str, &[&str])] = &[
    ("Peer", &["ANY_SOURCE", "PROC_NULL", "ROOT"]),
    ("Tag", &["ANY_TAG"]),
    ("ErrorCode", &["SUCCESS", "ERR_", "T_ERR_"]),
    ("ThreadLevel", &["THREAD_"]),
    ("Keyval", KEYS),
    ("Order", &["ORDER_"]),
    ("Distribution", &["DISTRIBUTE_NONE", "DISTRIBUTE_BLOCK", "DISTRIBUTE_CYCLIC"]),
    ("Combiner", &["COMBINER_"]),
    ("TypeClass", &["TYPECLASS_"]),
    ("Comparison", &["IDENT", "CONGRUENT", "SIMILAR", "UNEQUAL"]),
    ("Topology", &["CART", "GRAPH", "DIST_GRAPH"]),
    ("SplitType", &["COMM_TYPE_"]),
    ("Assertion", &["MODE_NOCHECK", "MODE_NOPRECEDE", "MODE_NOPUT", "MODE_NOSTORE", "MODE_NOSUCCEED"]),
    ("LockType", &["LOCK_"]),
    ("AccessMode", ACCESS_MODES),
    ("Whence", &["SEEK_"]),
    ("Verbosity", &["T_VERBOSITY_"]),
    ("Binding", &["T_BIND_"]),
    ("VariableScope", &["T_SCOPE_"]),
    ("VariableClass", &["T_PVAR_CLASS_"]),
];

#[rustfmt::skip]
const KEYS: &[&str] = &[
    "KEYVAL_INVALID", "TAG_UB", "IO", "HOST", "WTIME_IS_GLOBAL", "APPNUM", "LASTUSEDCODE", "UNIVERSE_SIZE", "FT",
    "WIN_BASE", "WIN_DISP_UNIT", "WIN_SIZE", "WIN_CREATE_FLAVOR", "WIN_MODEL",
];

#[rustfmt::skip]
const ACCESS_MODES: &[&str] = &[
    "MODE_APPEND", "MODE_CREATE", "MODE_DELETE_ON_CLOSE", "MODE_EXCL", "MODE_RDONLY", "MODE_RDWR",
    "MODE_SEQUENTIAL", "MODE_UNIQUE_OPEN", "MODE_WRONLY",
];

pub fn has(members: &[&str], name: &str) -> bool {
    let stands_for = |member: &&str| *member == name || member.ends_with('_') && name.starts_with(member);
    name != "ERR_LASTCODE" && members.iter().any(stands_for)
}
