//! The element types of OpenSHMEM, and the sets of them that families of routines support.

/// An element type.
#[derive(Clone, Copy)]
pub struct Type {
    /// What routines' names call it: a TYPENAME or SIZE of the specification, or `mem`.
    pub name: &'static str,
    /// Its spelling in C.
    pub c: &'static str,
    /// The basic type that `c` stands for on 64-bit Linux. Generic selection sees only this.
    pub basic: &'static str,
    /// Its spelling in the entry points.
    pub rust: &'static str,
}

#[rustfmt::skip]
const TYPES: &[[&str; 4]] = &[
    ["char",       "char",               "char",               "c_char"],
    ["schar",      "signed char",        "signed char",        "i8"],
    ["short",      "short",              "short",              "i16"],
    ["int",        "int",                "int",                "i32"],
    ["long",       "long",               "long",               "i64"],
    ["longlong",   "long long",          "long long",          "i64"],
    ["uchar",      "unsigned char",      "unsigned char",      "u8"],
    ["ushort",     "unsigned short",     "unsigned short",     "u16"],
    ["uint",       "unsigned int",       "unsigned int",       "u32"],
    ["ulong",      "unsigned long",      "unsigned long",      "u64"],
    ["ulonglong",  "unsigned long long", "unsigned long long", "u64"],
    ["int8",       "int8_t",             "signed char",        "i8"],
    ["int16",      "int16_t",            "short",              "i16"],
    ["int32",      "int32_t",            "int",                "i32"],
    ["int64",      "int64_t",            "long",               "i64"],
    ["uint8",      "uint8_t",            "unsigned char",      "u8"],
    ["uint16",     "uint16_t",           "unsigned short",     "u16"],
    ["uint32",     "uint32_t",           "unsigned int",       "u32"],
    ["uint64",     "uint64_t",           "unsigned long",      "u64"],
    ["size",       "size_t",             "unsigned long",      "u64"],
    ["ptrdiff",    "ptrdiff_t",          "long",               "i64"],
    ["float",      "float",              "float",              "f32"],
    ["double",     "double",             "double",             "f64"],
    ["longdouble", "long double",        "long double",        "LongDouble"],
    ["complexf",   "weft_complexf_t",    "float _Complex",     "Complex32"],
    ["complexd",   "weft_complexd_t",    "double _Complex",    "Complex64"],
    ["mem",        "void",               "void",               "u8"],
    ["8",          "void",               "void",               "u8"],
    ["16",         "void",               "void",               "u16"],
    ["32",         "void",               "void",               "u32"],
    ["64",         "void",               "void",               "u64"],
    ["128",        "void",               "void",               "u128"],
];

impl Type {
    /// The type that routines call `name`.
    pub fn named(name: &str) -> Self {
        let row = TYPES.iter().find(|row| row[0] == name);
        let [name, c, basic, rust] = *row.unwrap_or_else(|| panic!("no type is named {name}"));
        Self { name, c, basic, rust }
    }

    /// Whether only the size of the elements is known.
    pub fn is_void(self) -> bool {
        self.c == "void"
    }
}

pub const SMALL: &str = "char schar short uchar ushort int8 int16 uint8 uint16";
pub const AMO: &str =
    "int long longlong uint ulong ulonglong int32 int64 uint32 uint64 size ptrdiff";
/// The last three are Open MPI's. They come last, so that generic names prefer the standard ones.
pub const BITWISE_AMO: &str = "uint ulong ulonglong int32 int64 uint32 uint64 int long longlong";
pub const FLOATS: &str = "float double";
pub const LONG_DOUBLE: &str = "longdouble";
pub const COMPLEX: &str = "complexf complexd";
pub const SIZES: &str = "8 16 32 64 128";
pub const MEM: &str = "mem";
