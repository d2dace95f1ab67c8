//! From a request to its response.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use hyper::header::{ALLOW, AUTHORIZATION, CONTENT_TYPE, HOST, HeaderValue, WWW_AUTHENTICATE};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use ochre_engine::{Engine, Peer};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tracing::warn;

use crate::panels::{self, Walks};
use crate::report::text_of;
use crate::visit::{Failure, Visit};
use crate::{Scratch, guard, metrics};

pub(crate) struct Site {
    engine: Arc<Engine>,
    scratch: Scratch,
    walks: Walks,
    threads: Arc<Semaphore>,
    has_refused_host: AtomicBool,
}

type Response = hyper::Response<String>;

/// How many requests run commands at once. The others wait.
pub(crate) const MAX_THREADS: usize = 4;
const ANSWER_TIME: Duration = Duration::from_secs(5);

const TEXT: &str = "text/plain; charset=utf-8";
const HTML: &str = "text/html; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";
const EXPOSITION: &str = "text/plain; version=0.0.4; charset=utf-8";

const PAGE: &str = include_str!("../page/index.html");
/// What the page loads. They are the same for every server, and the login form needs them.
const FILES: [(&str, &str, &str); 10] = [
    ("/page/icon.svg", "image/svg+xml", include_str!("../page/icon.svg")),
    ("/page/style.css", "text/css; charset=utf-8", include_str!("../page/style.css")),
    ("/page/main.js", SCRIPT, include_str!("../page/main.js")),
    ("/page/chart.js", SCRIPT, include_str!("../page/chart.js")),
    ("/page/dom.js", SCRIPT, include_str!("../page/dom.js")),
    ("/page/findings.js", SCRIPT, include_str!("../page/findings.js")),
    ("/page/format.js", SCRIPT, include_str!("../page/format.js")),
    ("/page/history.js", SCRIPT, include_str!("../page/history.js")),
    ("/page/tables.js", SCRIPT, include_str!("../page/tables.js")),
    ("/page/topology.js", SCRIPT, include_str!("../page/topology.js")),
];

impl Site {
    pub(crate) fn new(engine: &Arc<Engine>, scratch: Scratch) -> Self {
        let threads = Arc::new(Semaphore::new(MAX_THREADS));
        Self { engine: Arc::clone(engine), scratch, walks: Walks::default(), threads, has_refused_host: false.into() }
    }

    pub(crate) async fn answer(self: Arc<Self>, request: Parts, peer: Peer) -> Response {
        let mut response = self.route(&request, peer).await.unwrap_or_else(|failure| explain(&failure, &request));
        for (name, value) in guard::HEADERS {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        response
    }

    async fn route(self: Arc<Self>, request: &Parts, peer: Peer) -> Result<Response, Failure> {
        if ![Method::GET, Method::HEAD].contains(&request.method) {
            let mut response = respond(StatusCode::METHOD_NOT_ALLOWED, TEXT, "This port is read-only.\n");
            response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
            return Ok(response);
        }
        let ok = |kind, body: &str| respond(StatusCode::OK, kind, body);
        let path = request.uri.path();
        match path {
            "/readyz" if !self.engine.is_ready() => {
                return Ok(respond(StatusCode::SERVICE_UNAVAILABLE, TEXT, "not ready\n"));
            }
            "/healthz" | "/readyz" => return Ok(ok(TEXT, "ok\n")),
            _ => self.check_origin(request)?,
        }
        if let Some(&(_, kind, body)) = FILES.iter().find(|file| file.0 == path) {
            Ok(ok(kind, body))
        } else if let Some(group) = path.strip_prefix("/page/data/").and_then(panels::group) {
            let data = self.visit(request, peer, move |site, visit| group(visit, &site.walks)).await?;
            Ok(ok("application/json", &data.to_string()))
        } else if path == "/metrics" {
            let scrape = |site: &Self, visit: &mut Visit| metrics::scrape(visit, site.engine.config().databases);
            Ok(ok(EXPOSITION, &self.visit(request, peer, scrape).await?))
        } else if path == "/" {
            self.visit(request, peer, move |_, _| Ok(ok(HTML, PAGE))).await
        } else {
            Ok(respond(StatusCode::NOT_FOUND, TEXT, "This port serves /, /metrics, /healthz and /readyz.\n"))
        }
    }

    fn check_origin(&self, request: &Parts) -> Result<(), Failure> {
        let config = self.engine.config();
        if !guard::is_own_host(request, config.http_hosts.iter().map(|name| &*name.host)) {
            let host = text_of(request.headers[HOST].as_bytes());
            let message = format!("The request is for {host}. If that is this server, add the name to http-hosts.");
            // A scraper shows only the status.
            if !self.has_refused_host.swap(true, Ordering::Relaxed) {
                warn!("Refusing an HTTP request, and further ones silently. {message}");
            }
            return Err(Failure::Forbidden(message));
        }
        if guard::is_cross_origin(request) {
            return Err(Failure::Forbidden("A page from another origin may not read this.".into()));
        }
        Ok(())
    }

    /// Logs in, and does `work` on another thread. A command that has begun goes on after the request is given up.
    async fn visit<T: Send + 'static>(
        self: Arc<Self>,
        request: &Parts,
        peer: Peer,
        work: impl FnOnce(&Self, &mut Visit) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let (deadline, authorization) = (Instant::now() + ANSWER_TIME, request.headers.get(AUTHORIZATION).cloned());
        let outcome = timeout(ANSWER_TIME, async {
            let permit = Arc::clone(&self.threads).acquire_owned().await;
            let job = spawn_blocking(move || {
                let _permit = permit;
                (self.scratch.begin)();
                let visit = Visit::begin(&self.engine, peer, authorization.as_ref(), deadline);
                let outcome = visit.and_then(|mut visit| work(&self, &mut visit));
                (self.scratch.end)();
                outcome
            });
            job.await.expect("a visit does not panic")
        });
        outcome.await.unwrap_or(Err(Failure::Late))
    }
}

fn explain(failure: &Failure, request: &Parts) -> Response {
    let status = match failure {
        Failure::Login(_) => StatusCode::UNAUTHORIZED,
        Failure::Forbidden(_) => StatusCode::FORBIDDEN,
        Failure::Unavailable(_) | Failure::Late => StatusCode::SERVICE_UNAVAILABLE,
    };
    let path = request.uri.path();
    // The page holds no data. It asks for the login itself, or says what keeps the server from answering.
    let mut response = if path == "/" && status != StatusCode::FORBIDDEN {
        respond(status, HTML, PAGE)
    } else {
        respond(status, TEXT, &format!("{}\n", failure.message()))
    };
    if status == StatusCode::UNAUTHORIZED {
        // For a scheme that it does not know, a browser shows the page instead of a dialog.
        let challenge =
            if path == "/metrics" { r#"Basic realm="ochre", charset="UTF-8""# } else { r#"Form realm="ochre""# };
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static(challenge));
    }
    response
}

fn respond(status: StatusCode, kind: &'static str, body: &str) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}
