//! Enums that travel as numbers.

/// Declares an enum numbered from 0, with a checked way back. New variants go at the end.
macro_rules! coded_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum $name { $($(#[$variant_doc])* $variant,)* }

        impl $name {
            /// Every variant, in the order of their numbers.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The variant with that number.
            #[inline]
            pub fn from_code(code: u64) -> Option<Self> {
                Self::ALL.get(code as usize).copied()
            }
        }
    };
}
