//! `MPI_SIZEOF` for `mpif.h`, which must compile as Fortran 95 and so needs a procedure for each type and rank.

/// Each type, with its size in bytes. Not every compiler has 16-byte reals.
const TYPES: [(&str, usize); 10] = [
    ("CHARACTER(LEN=*)", 1),
    ("LOGICAL(KIND=4)", 4),
    ("INTEGER(KIND=1)", 1),
    ("INTEGER(KIND=2)", 2),
    ("INTEGER(KIND=4)", 4),
    ("INTEGER(KIND=8)", 8),
    ("REAL(KIND=4)", 4),
    ("REAL(KIND=8)", 8),
    ("COMPLEX(KIND=4)", 8),
    ("COMPLEX(KIND=8)", 16),
];

const MOST_DIMENSIONS: usize = 7;

pub fn interface() -> String {
    let body = |(name, of_type, _, rank): Specific| {
        let shape = if rank == 0 { String::new() } else { format!("({}*)", "1,".repeat(rank - 1)) };
        format!(
            "      SUBROUTINE {name}(X,SIZE,IERROR)\n      {of_type} X{shape}\n      \
             INTEGER(KIND=4) SIZE,IERROR\n      END SUBROUTINE\n"
        )
    };
    format!("      INTERFACE MPI_SIZEOF\n{}      END INTERFACE\n", specifics().map(body).collect::<String>())
}

pub fn entries() -> String {
    let entry = |(name, _, bytes, _): Specific| {
        let lower = name.to_lowercase();
        format!(
            "\nENTRY void shim_{lower}(void *x, int *size, int *ierror) {{ *size = {bytes}, *ierror = MPI_SUCCESS; }}\n\
             EXPORT_SPELLINGS({lower}, {name}, shim_{lower});\n"
        )
    };
    specifics().map(entry).collect()
}

/// A procedure's name, and its argument's type, size and rank.
type Specific = (String, &'static str, usize, usize);

fn specifics() -> impl Iterator<Item = Specific> {
    TYPES.into_iter().flat_map(|(of_type, bytes)| {
        let name = move |rank| format!("FERRY_SIZEOF_{}{bytes}_{rank}", &of_type[..1]);
        (0..=MOST_DIMENSIONS).map(move |rank| (name(rank), of_type, bytes, rank))
    })
}
