//! The kinds of message and of transfer.

/// Declares an enum that counters are sorted by. The names are public: reports and MPI_T use them.
macro_rules! named {
    ($(#[$doc:meta])* $type:ident { $($(#[$own:meta])* $variant:ident = $name:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $type { $($(#[$own])* $variant,)* }

        impl $type {
            pub const COUNT: usize = [$($name),*].len();
            pub const ALL: [Self; Self::COUNT] = [$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                [$($name),*][self as usize]
            }
        }
    };
}

named! {
    /// What a message was sent for.
    Purpose {
        PointToPoint = "point_to_point",
        /// Also the making of communicators, windows and files.
        Collective = "collective",
        OneSided = "one_sided",
    }
}

named! {
    /// How a message travels.
    Protocol {
        Eager = "eager",
        Segmented = "segmented",
        Rendezvous = "rendezvous",
    }
}

named! {
    /// How payload crosses a rail.
    Method {
        /// In packets.
        Copy = "copy",
        Read = "read",
        Write = "write",
    }
}
