//! Metrics in Prometheus's text format. Anyone who can connect reads them, so they name no job.

use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio_stream::StreamExt;
use weft_proto::control::admin::node::State;
use weft_proto::control::admin::{ListQuotasResponse, Node, UserQuota};

use super::connections::Incoming;
use super::service::Calls;
use super::{Call, Caller};
use crate::settings::Resource;

const PATIENCE: Duration = Duration::from_secs(10);
/// Scrapers take their turns apart from administrators, under an id that no user can have.
const SCRAPER: Caller = Caller::User(u32::MAX);

pub async fn serve(mut incoming: Incoming<TcpStream>, calls: Calls) {
    while let Some(Ok(connection)) = incoming.next().await {
        let calls = calls.clone();
        let service = service_fn(move |request| answer(calls.clone(), request.uri().clone()));
        let served = http1::Builder::new()
            .keep_alive(false)
            .serve_connection(TokioIo::new(connection), service);
        tokio::spawn(tokio::time::timeout(PATIENCE, served));
    }
}

async fn answer(calls: Calls, uri: hyper::Uri) -> anyhow::Result<Response<String>> {
    if uri.path() != "/metrics" {
        return Ok(Response::builder()
            .status(StatusCode::NOT_FOUND)
            .body("see /metrics\n".into())?);
    }
    let node = calls.ask(SCRAPER, Call::Node).await?;
    let quotas = calls.ask(SCRAPER, |it| Call::Quotas(Caller::Administrator(None), it)).await?;
    let response = Response::builder().header(header::CONTENT_TYPE, "text/plain; version=0.0.4");
    Ok(response.body(render(&node, &quotas))?)
}

fn render(node: &Node, quotas: &ListQuotasResponse) -> String {
    let heading = |name: &str, help: &str| {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        format!("# HELP weft_{name} {help}\n# TYPE weft_{name} {kind}\n")
    };
    let traffic = node.counters.unwrap_or_default();
    let mut text = String::new();
    for (name, help, value) in [
        ("start_time_seconds", "When the daemon started.", node.started_at / 1000),
        ("draining", "1 while no new jobs are taken.", (node.state() != State::Serving).into()),
        ("jobs", "Jobs on this node.", node.jobs.into()),
        ("ranks", "Ranks on this node.", node.ranks.into()),
        ("jobs_finished_total", "Jobs that ended in good order.", node.jobs_finished),
        ("jobs_failed_total", "Jobs that failed.", node.jobs_failed),
        ("operations_total", "Operations sent to other nodes.", traffic.operations),
        ("sent_frames_total", "Frames sent to other nodes.", traffic.frames_sent),
        ("sent_bytes_total", "Bytes sent to other nodes.", traffic.bytes_sent),
        ("received_bytes_total", "Bytes received from other nodes.", traffic.bytes_received),
        ("reloads_total", "Times that the daemon was replaced under its jobs.", node.reloads),
        (
            "reload_failed",
            "1 if the latest reload failed.",
            (!node.reload_failure.is_empty()).into(),
        ),
        ("links_down", "Links that wait for a path.", node.links_down.into()),
        ("links_off_rail", "Links on another rail than their own.", node.links_off_rail.into()),
        ("link_reconnections_total", "Links that were connected again.", node.link_reconnections),
        ("link_moves_total", "Links that changed their rail.", node.link_moves),
        ("home_reconnections_total", "Connections to homes that moved.", node.home_reconnections),
    ] {
        text += &format!("{}weft_{name} {value}\n", heading(name, help));
    }
    for (name, help) in [("quota_used", "What a user holds."), ("quota_limit", "What a user may.")]
    {
        text += &heading(name, help);
        for &UserQuota { uid, used, limits } in &quotas.users {
            let amounts = if name == "quota_used" { used } else { limits }.unwrap_or_default();
            for (resource, value) in Resource::ALL.iter().flat_map(|it| Some((it, it.of(amounts)?)))
            {
                let labels = format!("uid=\"{uid}\",resource=\"{}\"", resource.name());
                text += &format!("weft_{name}{{{labels}}} {value}\n");
            }
        }
    }
    text
}
