//! A loopback web server that stands in for patch storage and the model hub.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Redirect};

#[derive(Clone)]
enum Page {
    Bytes(Vec<u8>),
    Redirect(String),
}

pub struct Web {
    address: SocketAddr,
    pages: Arc<Mutex<HashMap<String, Page>>>,
}

impl Web {
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let web = Self { address: listener.local_addr().unwrap(), pages: Arc::default() };
        let pages = web.pages.clone();
        let serve = async move |uri: Uri| match pages.lock().unwrap().get(&uri.path()[1..]).cloned() {
            Some(Page::Bytes(bytes)) => bytes.into_response(),
            Some(Page::Redirect(to)) => Redirect::temporary(&to).into_response(),
            None => StatusCode::NOT_FOUND.into_response(),
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(serve)).into_future());
        web
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}/{path}", self.address)
    }

    /// Returns the page's URL.
    pub fn put(&self, path: &str, bytes: impl Into<Vec<u8>>) -> String {
        self.pages.lock().unwrap().insert(path.into(), Page::Bytes(bytes.into()));
        self.url(path)
    }

    pub fn redirect(&self, path: &str, to: String) -> String {
        self.pages.lock().unwrap().insert(path.into(), Page::Redirect(to));
        self.url(path)
    }
}
