//! Families of routines, and each routine's spelling in C and in Rust.

use itertools::Itertools;

use super::types::Type;

/// Routines that differ only in their element type and in whether they take a context.
#[derive(Clone)]
pub struct Family {
    pub prefix: &'static str,
    /// The name without prefix or type. `*` is where a size goes.
    pub stem: String,
    returns: String,
    /// Each as C declares it.
    pub parameters: Vec<String>,
    /// Empty if the family has no element type.
    pub types: Vec<Type>,
    pub context: Context,
    /// Whether C11 and C++ get one name for the whole family.
    pub generic: bool,
    runs: String,
    /// What `runs` gets, if that is not the routine's parameters.
    passed: Option<String>,
}

/// Which context a family's routines use.
#[derive(Clone, Copy, PartialEq)]
pub enum Context {
    None,
    Default,
    /// Each routine has a `shmem_ctx_` twin.
    Either,
}

/// A family with one member, run by the Rust function `runs`; or by `native/shmem.c`, if that is "".
pub fn untyped(signature: &str, runs: &str) -> Family {
    let (head, parameters) = signature.trim_end_matches(')').split_once('(').expect("a signature");
    let (returns, stem) = head.split_once(' ').expect("a return type");
    let (returns, stem) = match stem.strip_prefix('*') {
        Some(stem) => (format!("{returns} *"), stem),
        None => (returns.into(), stem),
    };
    let (runs, passed) = match runs.strip_suffix(')').and_then(|call| call.split_once('(')) {
        Some((function, passed)) => (function, Some(passed.into())),
        None => (runs, None),
    };
    Family {
        prefix: "shmem_",
        stem: stem.into(),
        returns,
        parameters: parameters.split_terminator(", ").map(String::from).collect(),
        types: Vec::new(),
        context: Context::None,
        generic: false,
        runs: runs.into(),
        passed,
    }
}

/// A family with a member for each type in `sets`.
pub fn typed(signature: &str, sets: &[&'static str], runs: &str) -> Family {
    let names = sets.iter().flat_map(|set| set.split_whitespace());
    let types = names.unique().map(Type::named).collect_vec();
    let generic = types.iter().any(|element| !element.is_void());
    Family { types, generic, ..untyped(signature, runs) }
}

impl Family {
    pub fn prefix(self, prefix: &'static str) -> Self {
        Self { prefix, ..self }
    }

    pub fn on_context(self) -> Self {
        Self { context: Context::Either, ..self }
    }

    pub fn on_default_context(self) -> Self {
        Self { context: Context::Default, ..self }
    }

    pub fn with_generic(self) -> Self {
        Self { generic: true, ..self }
    }

    pub fn without_generic(self) -> Self {
        Self { generic: false, ..self }
    }

    /// Whether older programs pass a pointer to `volatile` first: to a lock, or to what they wait on.
    pub fn takes_volatile(&self) -> bool {
        self.runs.starts_with("lock::")
            || self.runs.starts_with("wait::") && self.parameters.len() > 1
    }

    /// Whether the entry points count for a profile. Queries are left out of it, and a routine with
    /// a shortcut counts on its general path, so that the shortcut pays nothing.
    fn is_measured_on_entry(&self) -> bool {
        match self.runs.split_once("::") {
            Some(("rma", name)) => !["p", "g", "put", "get", "put_nbi", "get_nbi"].contains(&name),
            Some(("atomic", name)) => name.ends_with("_nbi"),
            Some(("context", name)) => !["fence", "quiet"].contains(&name),
            Some(("setup", name)) => name == "finalize",
            Some(("team", name)) => name.starts_with("split") || name == "destroy",
            Some(("memory", name)) => !name.starts_with("cache") && !name.ends_with("ptr"),
            _ => true,
        }
    }

    /// The stem with no place for a size.
    pub fn plain_stem(&self) -> String {
        self.stem.replace('*', "")
    }

    /// Every member.
    pub fn routines(&self) -> Vec<Routine<'_>> {
        let elements = self.types.iter().copied().map(Some).pad_using(1, |_| None);
        let twins = [false, true].into_iter().filter(|&it| !it || self.context == Context::Either);
        let routine = |(element, takes_context)| Routine { family: self, element, takes_context };
        elements.cartesian_product(twins).map(routine).collect()
    }
}

/// One C function.
#[derive(Clone, Copy)]
pub struct Routine<'a> {
    pub family: &'a Family,
    pub element: Option<Type>,
    pub takes_context: bool,
}

impl Routine<'_> {
    pub fn name(self) -> String {
        format!("{}{}", self.family.prefix, self.unprefixed_name())
    }

    pub fn unprefixed_name(self) -> String {
        let context = if self.takes_context { "ctx_" } else { "" };
        match self.element {
            None => format!("{context}{}", self.family.stem),
            Some(size) if size.is_void() => {
                format!("{context}{}", self.family.stem.replace('*', size.name))
            }
            Some(element) => format!("{context}{}_{}", element.name, self.family.plain_stem()),
        }
    }

    /// The type and the name of each parameter. The type of `...` is empty.
    pub fn parameters(&self) -> impl Iterator<Item = (&str, &str)> {
        let context = self.takes_context.then_some("shmem_ctx_t ctx");
        let declarations = self.family.parameters.iter().map(String::as_str);
        context.into_iter().chain(declarations).map(|declaration| {
            declaration.split_at(declaration.rfind([' ', '*']).map_or(0, |last| last + 1))
        })
    }

    /// The C spelling of `of`, in which `T` is the element type.
    pub fn c_type(self, of: &str) -> String {
        match self.element {
            _ if of == "noreturn" => "__attribute__((__noreturn__)) void".into(),
            Some(element) => of.replace('T', element.c),
            None => of.into(),
        }
    }

    fn rust_type(self, of: &str) -> String {
        if let Some(target) = of.strip_suffix('*') {
            // Handles, configurations and `int` results come singly, never as arrays.
            let is_single =
                target == "int " || target.contains("shmem_") && !target.contains("session");
            return match target.strip_prefix("const ") {
                _ if is_single => {
                    format!("Pointer<{}>", self.rust_type(target.trim_start_matches("const ")))
                }
                Some(target) => format!("*const {}", self.rust_type(target)),
                None => format!("*mut {}", self.rust_type(target)),
            };
        }
        let name = match of.trim_end() {
            "T" => self.element.expect("only typed families use T").rust,
            "noreturn" => "!",
            "void" | "shmem_ctx_session_config_t" => "u8",
            "char" => "c_char",
            "int" => "i32",
            "long" => "i64",
            "uint64_t" => "u64",
            "size_t" => "usize",
            "ptrdiff_t" => "isize",
            "shmem_ctx_t" => "ContextHandle",
            "shmem_team_t" => "TeamHandle",
            "shmem_team_config_t" => "TeamConfig",
            other => panic!("{other} has no Rust spelling"),
        };
        name.into()
    }

    /// The routine's C signature, under `name`.
    pub fn signature(self, name: &str) -> String {
        let declare = |(of, name): (&str, &str)| format!("{}{name}", self.c_type(of));
        let parameters = self.parameters().map(declare).join(", ");
        let parameters = if parameters.is_empty() { "void" } else { &parameters };
        format!("{} {name}({parameters})", self.c_type(&self.family.returns))
    }

    /// The parameters' names, as a call passes them on.
    pub fn arguments(self) -> String {
        self.parameters().map(|(_, name)| name).join(", ")
    }

    /// A C++ function called `name` that calls this routine.
    pub fn forwarder(self, name: &str) -> String {
        let returns = if self.family.returns == "noreturn" { "" } else { "return " };
        let (signature, arguments) = (self.signature(name), self.arguments());
        format!("inline {signature} {{ {returns}::{}({arguments}); }}\n", self.name())
    }

    /// Whether Rust cannot express the signature.
    fn is_native(self) -> bool {
        let by_value = self.family.returns == "T" || self.parameters().any(|(of, _)| of == "T ");
        self.family.runs.is_empty()
            || by_value && self.element.is_some_and(|element| element.name == "longdouble")
    }

    /// The Rust item that exports this routine as `symbol`.
    pub fn entry_point(self, symbol: &str) -> String {
        let Family { runs, passed, context, returns, .. } = self.family;
        let name = self.name();
        if self.is_native() {
            return format!("export_native! {{ {symbol} => weft_{name} }}\n");
        }
        // What is added comes last, so that the parameters stay in their registers.
        let mut arguments: Vec<&str> = match passed {
            Some(passed) => passed.split_terminator(", ").collect(),
            None => self.parameters().skip(self.takes_context.into()).map(|it| it.1).collect(),
        };
        match context {
            Context::None => {}
            _ if self.takes_context => arguments.push("ctx"),
            _ => arguments.push("ContextHandle::DEFAULT"),
        }
        let declare = |(of, name)| {
            let is_used = arguments.iter().any(|argument| argument.contains(name));
            format!("{}: {}", if is_used { name } else { "_" }, self.rust_type(of))
        };
        let parameters = self.parameters().map(declare).join(", ");
        let arguments: String = arguments.iter().map(|argument| format!("{argument}, ")).collect();
        let mut body = format!("{runs}({arguments}&{name:?})");
        if self.family.is_measured_on_entry() {
            body = format!("measured!({name:?}, {body})");
        }
        let rest = match returns.as_str() {
            "void" => format!("{{ unsafe {{ {body} }}; }}"),
            value => format!("-> {} {{ unsafe {{ {body} }} }}", self.rust_type(value)),
        };
        format!("#[unsafe(no_mangle)] unsafe extern \"C\" fn {symbol}({parameters}) {rest}\n")
    }
}
