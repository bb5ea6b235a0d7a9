//! The admin thread: gRPC on a Unix socket and over mutual TLS, and Prometheus metrics.
//!
//! It starts when it is first needed, so a private daemon pays for no more than a socket. It holds
//! no state of jobs: it passes each [`Call`] to the control thread.

mod call;
mod connections;
mod holders;
mod metrics;
mod service;
pub mod status;

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::time::Duration;

use tonic::Status;
use tonic::body::Body;
use tonic::codegen::{Service, http};
use tonic::transport::Server;
use weft_proto::control::admin::DESCRIPTORS;
use weft_proto::control::admin::admin_server::{AdminServer, SERVICE_NAME};

pub use call::{Call, Caller, Reply, Reports};

use crate::settings::Settings;
use service::Calls;

/// How long a listener rests when it cannot accept, as when descriptors have run out.
pub const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const MAX_STREAMS: u32 = 16;
const MAX_REQUEST: usize = 64 << 10;

/// The admin thread's sockets, before it starts.
pub struct Listeners {
    pub unix: UnixListener,
    tls: Option<(TcpListener, Server)>,
    metrics: Option<TcpListener>,
    group: Option<u32>,
}

/// The admin thread, once it runs.
pub struct Admin(tokio::runtime::Handle);

impl Admin {
    /// Gives the answers and events that it has been handed a moment to reach their sockets.
    pub fn flush(&self) {
        /// A yield lets every other ready task run, and an event passes through two.
        const YIELDS: usize = 4;
        let (done, awaited) = std::sync::mpsc::channel::<()>();
        self.0.spawn(async move {
            for _ in 0..YIELDS {
                tokio::task::yield_now().await;
            }
            drop(done);
        });
        let _ = awaited.recv_timeout(Duration::from_secs(1));
    }
}

impl Listeners {
    pub fn open(
        unix: OwnedFd,
        settings: &Settings,
        mut listen_on: impl FnMut(SocketAddr, &str) -> io::Result<TcpListener>,
    ) -> io::Result<Self> {
        let tls = settings.admin_tls.clone().map(|(address, server)| {
            listen_on(address, "the admin interface").map(|listener| (listener, server))
        });
        let metrics = settings.metrics.map(|address| listen_on(address, "metrics"));
        let (unix, group) = (unix.into(), settings.admin_group);
        Ok(Self { unix, tls: tls.transpose()?, metrics: metrics.transpose()?, group })
    }

    /// Whether there is more to serve than the Unix socket.
    pub fn are_public(&self) -> bool {
        self.tls.is_some() || self.metrics.is_some()
    }

    pub fn serve(self, post: impl Fn(Call) + Send + Sync + 'static) -> io::Result<Admin> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let admin = Admin(runtime.handle().clone());
        let serve = move || {
            if let Err(error) = runtime.block_on(self.run(Calls::new(post))) {
                log::error!("the admin interface has failed: {error:#}");
            }
        };
        std::thread::Builder::new().name("admin".into()).spawn(serve).map(|_| admin)
    }

    async fn run(self, calls: Calls) -> anyhow::Result<()> {
        let (health, mut health_service) = tonic_health::server::health_reporter();
        tokio::spawn(calls.clone().report_health(health));
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let (mut v1, mut v1alpha) = (reflection().build_v1()?, reflection().build_v1alpha()?);
        let mut admin = AdminServer::new(calls.clone()).max_decoding_message_size(MAX_REQUEST);
        // tonic's own router would bring a whole web framework into the build.
        let router = tower::service_fn(move |request: http::Request<Body>| {
            match request.uri().path().split('/').nth(1) {
                Some(SERVICE_NAME) => admin.call(request),
                Some("grpc.health.v1.Health") => health_service.call(request),
                Some("grpc.reflection.v1.ServerReflection") => v1.call(request),
                Some("grpc.reflection.v1alpha.ServerReflection") => v1alpha.call(request),
                _ => Box::pin(async { Ok(Status::unimplemented("no such service").into_http()) }),
            }
        });
        if let Some(listener) = self.metrics {
            tokio::spawn(metrics::serve(connections::tcp(listener)?, calls));
        }
        if let Some((listener, server)) = self.tls {
            let incoming = connections::tcp(listener)?;
            tokio::spawn(bounded(server).serve_with_incoming(router.clone(), incoming));
        }
        let incoming = connections::unix(self.unix, self.group)?;
        Ok(bounded(Server::builder()).serve_with_incoming(router, incoming).await?)
    }
}

fn bounded(server: Server) -> Server {
    server.max_concurrent_streams(MAX_STREAMS)
}
