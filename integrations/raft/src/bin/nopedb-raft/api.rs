//! The clients' HTTP interface: what a request asks for, and how its answer reads.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use hyper::StatusCode;
use hyper::http::request::Parts;
use nopedb_raft::store::{Command, LeaderError, MAX_KEY_BYTES, Refusal, Reply, Write};
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use crate::address;
use crate::message::{Answer, Call};
use crate::node::Node;

const ROUTES: &str = "the routes are GET, PUT and DELETE /keys/KEY, POST /claim/KEY, POST /increment/KEY, \
    POST /batch, GET /status, and PUT and DELETE /nodes/ID";

pub struct Response {
    pub status: StatusCode,
    pub content_type: &'static str,
    pub body: Bytes,
}

impl Response {
    pub fn text(status: StatusCode, line: impl std::fmt::Display) -> Self {
        Self { status, content_type: "text/plain; charset=utf-8", body: format!("{line}\n").into() }
    }

    pub fn bytes(body: Bytes) -> Self {
        Self { status: StatusCode::OK, content_type: "application/octet-stream", body }
    }
}

enum Action {
    /// With the words for success and for a conflict.
    Call(Call, [&'static str; 2]),
    LocalGet(Bytes),
    Status,
}

pub async fn answer(node: &Node, head: &Parts, body: Bytes) -> Response {
    match parse(head, body) {
        Ok(Action::Call(call, words)) => describe(node.call(call).await, words),
        Ok(Action::LocalGet(key)) => describe(node.state.get(&key).await.map(Answer::Value).map_err(Into::into), WORDS),
        Ok(Action::Status) => {
            Response { content_type: "application/json", ..Response::text(StatusCode::OK, node.status().await) }
        }
        Err(error) => match error.downcast() {
            Ok(refusal) => describe(Ok(Answer::Reply(Reply::Refused(refusal))), WORDS),
            // Not 404, which would read as an absent key.
            Err(error) => Response::text(StatusCode::BAD_REQUEST, format_args!("{error:#}")),
        },
    }
}

const WORDS: [&str; 2] = ["ok", "the key does not hold that value"];
const CLAIM_WORDS: [&str; 2] = ["won", "taken"];

fn describe(answer: Result<Answer, LeaderError>, [done, conflict]: [&str; 2]) -> Response {
    match answer {
        Ok(Answer::Value(Some(value))) => Response::bytes(value),
        Ok(Answer::Value(None)) => Response::text(StatusCode::NOT_FOUND, "absent"),
        Ok(Answer::Reply(Reply::Done | Reply::MoreExpired)) => Response::text(StatusCode::OK, done),
        Ok(Answer::Reply(Reply::Conflict)) => Response::text(StatusCode::CONFLICT, conflict),
        Ok(Answer::Reply(Reply::Count(count))) => Response::text(StatusCode::OK, count),
        Ok(Answer::Reply(Reply::Refused(refusal))) => {
            let status = match refusal {
                Refusal::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
                Refusal::KeyLength | Refusal::IdLength | Refusal::ShortTtl => StatusCode::BAD_REQUEST,
                Refusal::NotANumber | Refusal::Overflow | Refusal::IdReused => StatusCode::UNPROCESSABLE_ENTITY,
            };
            Response::text(status, refusal)
        }
        Ok(Answer::Rejected(cause)) => Response::text(StatusCode::UNPROCESSABLE_ENTITY, cause),
        Err(error) => Response::text(StatusCode::SERVICE_UNAVAILABLE, error),
    }
}

fn parse(head: &Parts, body: Bytes) -> Result<Action> {
    let path = head.uri.path().trim_start_matches('/');
    let (route, name) = path.split_once('/').unwrap_or((path, ""));
    let key = unescape(name);
    let mut query = Query::parse(head.uri.query().unwrap_or_default())?;
    let write = |command: Command, words| {
        let id = head.headers.get("idempotency-key").map(|id| Bytes::copy_from_slice(id.as_bytes()));
        // A request past a limit is refused here, whether or not there is a leader.
        command.check(id.as_deref())?;
        anyhow::Ok(Action::Call(Call::Write { id, command }, words))
    };
    let node_id = || name.parse().context("a node's id is a number");
    let action = match (head.method.as_str(), route) {
        ("GET", "keys") => {
            ensure!((1..=MAX_KEY_BYTES).contains(&key.len()), Refusal::KeyLength);
            if query.flag("local")? { Action::LocalGet(key) } else { Action::Call(Call::Get { key }, WORDS) }
        }
        ("PUT", "keys") => write(set(key, query.take("if"), Some(body), query.ttl()?), WORDS)?,
        ("DELETE", "keys") => write(set(key, query.take("if"), None, None), WORDS)?,
        ("POST", "claim") => {
            write(Command::CompareAndSwap { key, expected: None, new: Some(body), ttl: query.ttl()? }, CLAIM_WORDS)?
        }
        ("POST", "increment") => {
            let by = query.take("by").map_or(Ok(1), |by| String::from_utf8_lossy(&by).parse());
            write(Command::Increment { key, by: by.context("`by` is a decimal number of 64 bits")? }, WORDS)?
        }
        ("POST", "batch") if name.is_empty() => write(parse_batch(&body)?, WORDS)?,
        ("GET", "status") if name.is_empty() => Action::Status,
        ("PUT", "nodes") => {
            let address = address::parse(String::from_utf8_lossy(&body).trim())?.to_string();
            Action::Call(Call::AddNode { id: node_id()?, address }, WORDS)
        }
        ("DELETE", "nodes") => Action::Call(Call::RemoveNode { id: node_id()? }, WORDS),
        _ => bail!(ROUTES),
    };
    // A misspelt `if` must not turn a swap into a put.
    match query.0.keys().next() {
        Some(unknown) => bail!("this route has no parameter {unknown:?}"),
        None => Ok(action),
    }
}

fn set(key: Bytes, expected: Option<Bytes>, value: Option<Bytes>, ttl: Option<Duration>) -> Command {
    match expected {
        Some(_) => Command::CompareAndSwap { key, expected, new: value, ttl },
        None => Command::Batch(vec![Write { key, value, ttl }]),
    }
}

/// The parameters that have not been taken yet.
struct Query<'a>(HashMap<&'a str, &'a str>);

impl<'a> Query<'a> {
    fn parse(text: &'a str) -> Result<Self> {
        let mut parameters = HashMap::new();
        for pair in text.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            ensure!(parameters.insert(name, value).is_none(), "the parameter {name:?} is given twice");
        }
        Ok(Self(parameters))
    }

    /// As in a form, `+` is a space: that is how HTTP libraries encode a query.
    fn take(&mut self, name: &str) -> Option<Bytes> {
        self.0.remove(name).map(|value| unescape(&value.replace('+', " ")))
    }

    fn flag(&mut self, name: &str) -> Result<bool> {
        match self.0.remove(name) {
            Some("" | "true") => Ok(true),
            None | Some("false") => Ok(false),
            Some(_) => bail!("`{name}` is true or false"),
        }
    }

    fn ttl(&mut self) -> Result<Option<Duration>> {
        self.take("ttl").map(|ttl| parse_ttl(&String::from_utf8_lossy(&ttl))).transpose()
    }
}

fn unescape(text: &str) -> Bytes {
    percent_decode_str(text).collect()
}

fn parse_ttl(text: &str) -> Result<Duration> {
    humantime::parse_duration(text).ok().context("`ttl` is a duration, such as 500ms, 30s or 7d")
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct BatchItem {
    put: Option<String>,
    delete: Option<String>,
    value: Option<String>,
    ttl: Option<String>,
}

fn parse_batch(json: &[u8]) -> Result<Command> {
    // The parser's message quotes the client's text as it is.
    let items: Vec<BatchItem> = serde_json::from_slice(json)
        .map_err(|cause| anyhow::anyhow!("cannot read the batch: {}", cause.to_string().escape_debug()))?;
    let writes = items.into_iter().enumerate().map(|(index, item)| match item {
        BatchItem { put: Some(key), value: Some(value), ttl, delete: None } => {
            Ok(Write { key: key.into(), value: Some(value.into()), ttl: ttl.as_deref().map(parse_ttl).transpose()? })
        }
        BatchItem { delete: Some(key), put: None, value: None, ttl: None } => {
            Ok(Write { key: key.into(), value: None, ttl: None })
        }
        _ => bail!(r#"item {index} is neither {{"put": KEY, "value": VALUE}} nor {{"delete": KEY}}"#),
    });
    writes.collect::<Result<_>>().map(Command::Batch)
}
