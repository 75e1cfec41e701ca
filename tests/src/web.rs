//! A loopback web server that stands in for patch storage and the model hub.

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Redirect, Response};
use futures::{StreamExt, stream};

#[derive(Clone)]
enum Page {
    Bytes(Vec<u8>),
    Redirect(String),
}

/// What goes wrong with one GET request.
#[derive(Clone, Copy)]
pub enum Trouble {
    /// The connection is cut after this many bytes of the body.
    BreakAfter(usize),
    Status(u16),
    Delay(Duration),
}

#[derive(Debug, Default, Clone, Copy)]
pub struct Traffic {
    /// Of any method.
    pub requests: usize,
    pub bytes_served: usize,
}

#[derive(Default)]
struct Site {
    pages: HashMap<String, Page>,
    troubles: HashMap<String, VecDeque<Trouble>>,
    traffic: HashMap<String, Traffic>,
    ignores_ranges: bool,
    delayed_now: usize,
    most_delayed_at_once: usize,
}

pub struct Web {
    address: SocketAddr,
    site: Arc<Mutex<Site>>,
}

impl Web {
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let web = Self {
            address: listener.local_addr().unwrap(),
            site: Arc::default(),
        };
        let router: axum::Router = axum::Router::new()
            .fallback(serve)
            .with_state(web.site.clone());
        tokio::spawn(axum::serve(listener, router).into_future());
        web
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}/{path}", self.address)
    }

    /// Returns the page's URL.
    pub fn put(&self, path: &str, bytes: impl Into<Vec<u8>>) -> String {
        self.site
            .lock()
            .unwrap()
            .pages
            .insert(path.into(), Page::Bytes(bytes.into()));
        self.url(path)
    }

    pub fn redirect(&self, path: &str, to: String) -> String {
        self.site
            .lock()
            .unwrap()
            .pages
            .insert(path.into(), Page::Redirect(to));
        self.url(path)
    }

    /// The page's next GET requests meet one of these each, in order.
    pub fn trouble(&self, path: &str, troubles: &[Trouble]) {
        self.site
            .lock()
            .unwrap()
            .troubles
            .insert(path.into(), troubles.iter().copied().collect());
    }

    pub fn ignore_ranges(&self) {
        self.site.lock().unwrap().ignores_ranges = true;
    }

    pub fn traffic(&self, path: &str) -> Traffic {
        self.site
            .lock()
            .unwrap()
            .traffic
            .get(path)
            .copied()
            .unwrap_or_default()
    }

    /// The most requests that a [`Trouble::Delay`] has held at one time.
    pub fn most_delayed_at_once(&self) -> usize {
        self.site.lock().unwrap().most_delayed_at_once
    }
}

async fn serve(
    State(site): State<Arc<Mutex<Site>>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
) -> Response {
    let path = &uri.path()[1..];
    let trouble = site.lock().unwrap().admit(&method, path);
    if let Some(Trouble::Delay(delay)) = trouble {
        site.lock().unwrap().begin_delay();
        tokio::time::sleep(delay).await;
        site.lock().unwrap().delayed_now -= 1;
    }
    site.lock()
        .unwrap()
        .answer(&method, path, &headers, trouble)
}

impl Site {
    /// Counts the request, and takes the trouble that is next for it.
    fn admit(&mut self, method: &Method, path: &str) -> Option<Trouble> {
        self.traffic.entry(path.into()).or_default().requests += 1;
        if *method != Method::GET {
            return None;
        }
        self.troubles.get_mut(path)?.pop_front()
    }

    fn begin_delay(&mut self) {
        self.delayed_now += 1;
        self.most_delayed_at_once = self.most_delayed_at_once.max(self.delayed_now);
    }

    fn answer(
        &mut self,
        method: &Method,
        path: &str,
        headers: &HeaderMap,
        trouble: Option<Trouble>,
    ) -> Response {
        if let Some(Trouble::Status(code)) = trouble {
            return StatusCode::from_u16(code).unwrap().into_response();
        }
        let mut bytes = match self.pages.get(path).cloned() {
            Some(Page::Bytes(bytes)) => bytes,
            Some(Page::Redirect(to)) => return Redirect::temporary(&to).into_response(),
            None => return StatusCode::NOT_FOUND.into_response(),
        };

        let mut response =
            Response::builder().header(header::CONTENT_TYPE, "application/octet-stream");
        if let Some((first, last)) = asked_range(headers).filter(|_| !self.ignores_ranges) {
            let size = bytes.len();
            if first >= size {
                return StatusCode::RANGE_NOT_SATISFIABLE.into_response();
            }
            let last = last.min(size - 1);
            bytes = bytes[first..=last].to_vec();
            response = response.status(StatusCode::PARTIAL_CONTENT);
            response = response.header(
                header::CONTENT_RANGE,
                format!("bytes {first}-{last}/{size}"),
            );
        }
        response = response.header(header::CONTENT_LENGTH, bytes.len());

        let promised = bytes.len();
        if let Some(Trouble::BreakAfter(count)) = trouble {
            bytes.truncate(count);
        }
        if *method == Method::GET {
            self.traffic.entry(path.into()).or_default().bytes_served += bytes.len();
        }
        let body = if bytes.len() < promised {
            broken_after(bytes)
        } else {
            Body::from(bytes)
        };
        response.body(body).unwrap()
    }
}

/// The first and the last byte.
fn asked_range(headers: &HeaderMap) -> Option<(usize, usize)> {
    let range = headers.get(header::RANGE)?.to_str().ok()?;
    let (first, last) = range.strip_prefix("bytes=")?.split_once('-')?;
    Some((first.parse().ok()?, last.parse().unwrap_or(usize::MAX)))
}

fn broken_after(bytes: Vec<u8>) -> Body {
    let cut = stream::once(async {
        // The server drops what it has not sent when a body fails.
        tokio::time::sleep(Duration::from_millis(100)).await;
        Err::<Vec<u8>, std::io::Error>(std::io::ErrorKind::ConnectionAborted.into())
    });
    Body::from_stream(stream::iter([Ok::<Vec<u8>, std::io::Error>(bytes)]).chain(cut))
}
