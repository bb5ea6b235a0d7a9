//! The ways in which ranks reach each other.

/// How the ranks of a case reach each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Route {
    /// Shared memory on one node.
    Node,
    /// TCP between daemons, on io_uring.
    TcpUring,
    /// TCP between daemons, on mio.
    TcpMio,
    /// Soft-RoCE between daemons. The whole case runs in the emulated guest, as root.
    Verbs,
}

impl Route {
    /// Every route.
    pub const ALL: &[Self] = &[Self::Node, Self::TcpUring, Self::TcpMio, Self::Verbs];
    /// The routes between nodes.
    pub const NETWORK: &[Self] = &[Self::TcpUring, Self::TcpMio, Self::Verbs];
    /// The routes that need no guest.
    pub const HOST: &[Self] = &[Self::Node, Self::TcpUring, Self::TcpMio];

    /// The last part of a test's name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Node => "node",
            Self::TcpUring => "tcp-uring",
            Self::TcpMio => "tcp-mio",
            Self::Verbs => "verbs",
        }
    }

    /// The value of `--fabric`.
    pub fn fabric(self) -> &'static str {
        if self == Self::Verbs { "verbs" } else { "tcp" }
    }

    /// The value of `WEFT_TCP_DRIVER`.
    pub(crate) fn tcp_driver(self) -> &'static str {
        if self == Self::TcpMio { "mio" } else { "io-uring" }
    }
}
