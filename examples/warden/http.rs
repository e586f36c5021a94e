//! An HTTP server for user ids, and the clients that load it.
//!
//! | Request | Answer |
//! |---|---|
//! | `GET /users/N` | 200, or 404 if there is no such user |
//! | `POST /users/N` | 201, or 409 if the id is taken |
//! | `DELETE /users/N` | 204 |
//! | `GET /metrics` | the store's figures |
//!
//! It knows its store only as two closures, so that any store can stand behind the same server.

use std::convert::Infallible;
use std::error::Error;
use std::fmt::Display;
use std::future::poll_fn;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::body::{Body, Incoming};
use hyper::client::conn::http1::SendRequest;
use hyper::header::{CONTENT_TYPE, HOST, HeaderValue};
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode, client, server};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

const CLIENTS: u64 = 100;
/// How long past its planned end a run may take before it fails.
const GRACE: Duration = Duration::from_secs(10);
const PROMETHEUS_TEXT: HeaderValue = HeaderValue::from_static("text/plain; version=0.0.4");

type Failure = Box<dyn Error + Send + Sync>;

/// What a request asks of the store about one id. The store says yes or no.
#[derive(Clone, Copy)]
pub enum Action {
    /// Is it a user's?
    Check,
    /// Take it. Was it free?
    SignUp,
    /// Give it up.
    Leave,
}

/// What the clients are to do.
#[derive(Clone, Copy)]
pub struct Load {
    /// The store must hold `id_of(0)..id_of(users)`.
    pub users: u64,
    /// For this long they check ids, of which half are absent.
    pub duration: Duration,
    /// Afterwards, this many new users sign up and leave again.
    pub visitors: u64,
}

/// The answers that the clients got, each checked against the truth.
#[derive(Debug, Default)]
pub struct Served {
    pub found: u64,
    pub not_found: u64,
    pub elapsed: Duration,
    /// How long the visitors took, in all.
    pub visits: Duration,
    /// What `/metrics` said afterwards.
    pub metrics: String,
}

impl Served {
    pub fn per_second(&self) -> f64 {
        (self.found + self.not_found) as f64 / self.elapsed.as_secs_f64()
    }
}

/// The id of user number `user`. Ids are even, so that the absent odd ones lie between them.
pub fn id_of(user: u64) -> u64 {
    2 * user
}

/// Serves `store` and `metrics` on loopback to 100 keep-alive clients. A wrong answer is an error.
pub fn serve_and_load<E: Display + 'static, Answer: Future<Output = Result<bool, E>> + Send + 'static>(
    load: Load,
    store: impl Fn(Action, u64) -> Answer + Send + Sync + 'static,
    metrics: impl Fn() -> String + Send + Sync + 'static,
) -> Result<Served, Failure> {
    tokio::runtime::Runtime::new()?.block_on(async {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        tokio::spawn(serve(listener, Arc::new(store), Arc::new(metrics)));
        tokio::time::timeout(load.duration + GRACE, run_clients(address, load)).await?
    })
}

async fn serve<E: Display + 'static, Answer: Future<Output = Result<bool, E>> + Send + 'static>(
    listener: TcpListener,
    store: Arc<impl Fn(Action, u64) -> Answer + Send + Sync + 'static>,
    metrics: Arc<impl Fn() -> String + Send + Sync + 'static>,
) -> Result<(), Failure> {
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let (store, metrics) = (store.clone(), metrics.clone());
        let service = service_fn(move |request: Request<Incoming>| {
            let mut response = Response::new(String::new());
            let call = parse(&request).map(|(action, id)| (action, store(action, id)));
            if request.uri().path() == "/metrics" {
                response.headers_mut().insert(CONTENT_TYPE, PROMETHEUS_TEXT);
                *response.body_mut() = metrics();
            } else if call.is_none() {
                *response.status_mut() = StatusCode::BAD_REQUEST;
            }
            async {
                if let Some((action, answer)) = call {
                    *response.status_mut() = status_of(action, answer.await);
                }
                Ok::<_, Infallible>(response)
            }
        });
        let http = server::conn::http1::Builder::new();
        tokio::spawn(http.serve_connection(TokioIo::new(stream), service));
    }
}

fn parse(request: &Request<Incoming>) -> Option<(Action, u64)> {
    let action = match *request.method() {
        Method::GET => Action::Check,
        Method::POST => Action::SignUp,
        Method::DELETE => Action::Leave,
        _ => return None,
    };
    Some((action, request.uri().path().strip_prefix("/users/")?.parse().ok()?))
}

fn status_of(action: Action, answer: Result<bool, impl Display>) -> StatusCode {
    match (action, answer) {
        (Action::Check, Ok(true)) => StatusCode::OK,
        (Action::Check, Ok(false)) => StatusCode::NOT_FOUND,
        (Action::SignUp, Ok(true)) => StatusCode::CREATED,
        (Action::SignUp, Ok(false)) => StatusCode::CONFLICT,
        (Action::Leave, Ok(_)) => StatusCode::NO_CONTENT,
        (_, Err(error)) => {
            eprintln!("the store has failed: {error}");
            StatusCode::INTERNAL_SERVER_ERROR
        }
    }
}

async fn run_clients(address: SocketAddr, Load { users, duration, visitors }: Load) -> Result<Served, Failure> {
    let start = Instant::now();
    let mut clients: JoinSet<_> = (0..CLIENTS).map(|seed| ask_until(start + duration, address, users, seed)).collect();
    let mut total = Served::default();
    while let Some(client) = clients.join_next().await {
        let served = client??;
        total.found += served.found;
        total.not_found += served.not_found;
    }
    total.elapsed = start.elapsed();

    let share_of = |client| (users + client..users + visitors).step_by(CLIENTS as usize).map(id_of);
    let clients: JoinSet<_> = (0..CLIENTS.min(visitors)).map(|client| visit(address, share_of(client))).collect();
    clients.join_all().await.into_iter().collect::<Result<(), _>>()?;
    total.visits = start.elapsed() - total.elapsed;
    total.metrics = scrape(address).await?;
    Ok(total)
}

async fn connect(address: SocketAddr) -> Result<SendRequest<String>, Failure> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let (sender, connection) = client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender)
}

async fn send(sender: &mut SendRequest<String>, method: Method, target: String) -> Result<Response<Incoming>, Failure> {
    let request = Request::builder().method(method).uri(target).header(HOST, "localhost").body(String::new())?;
    sender.ready().await?;
    Ok(sender.send_request(request).await?)
}

/// Fetches `/metrics`, as Prometheus would.
async fn scrape(address: SocketAddr) -> Result<String, Failure> {
    let mut sender = connect(address).await?;
    let response = send(&mut sender, Method::GET, "/metrics".into()).await?;
    if response.headers().get(CONTENT_TYPE) != Some(&PROMETHEUS_TEXT) {
        return Err("/metrics has the wrong content type".into());
    }
    let mut body = response.into_body();
    let mut text = Vec::new();
    while let Some(frame) = poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await {
        text.extend(frame?.into_data().unwrap_or_default());
    }
    Ok(String::from_utf8(text)?)
}

async fn ask_until(end: Instant, address: SocketAddr, users: u64, seed: u64) -> Result<Served, Failure> {
    let mut sender = connect(address).await?;
    let mut random = fastrand::Rng::with_seed(seed);
    let mut served = Served::default();
    while Instant::now() < end {
        let valid = random.bool();
        let id = id_of(random.u64(..users)) + u64::from(!valid);
        match send(&mut sender, Method::GET, format!("/users/{id}")).await?.status() {
            StatusCode::OK if valid => served.found += 1,
            StatusCode::NOT_FOUND if !valid => served.not_found += 1,
            status => return Err(format!("wrong answer for id {id}: {status}").into()),
        }
    }
    Ok(served)
}

async fn visit(address: SocketAddr, ids: impl Iterator<Item = u64>) -> Result<(), Failure> {
    let mut sender = connect(address).await?;
    for id in ids {
        for (method, expected) in [
            (Method::POST, StatusCode::CREATED),
            (Method::POST, StatusCode::CONFLICT),
            (Method::DELETE, StatusCode::NO_CONTENT),
            (Method::GET, StatusCode::NOT_FOUND),
        ] {
            let status = send(&mut sender, method, format!("/users/{id}")).await?.status();
            if status != expected {
                return Err(format!("wrong answer for id {id}: {status}, not {expected}").into());
            }
        }
    }
    Ok(())
}
