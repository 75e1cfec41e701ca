//! `/v1/events`: every change to a submission, a round or the weights, as server-sent events.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{Event, KeepAlive, Sse};
use futures::{Stream, StreamExt, stream};
use scrutineer_config::{CampaignId, Hotkey, SubmissionId};
use scrutineer_ledger::News;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use utoipa::IntoParams;

use crate::server::error::{ApiError, InQuery, Result};
use crate::server::site::{Shared, Site};

const LOOK_EVERY: Duration = Duration::from_millis(500);
const MOST_AT_ONCE: usize = 200;
const RECONNECT_AFTER: Duration = Duration::from_secs(2);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Filter {
    /// Send only the events that have this `campaign_id`.
    #[param(value_type = Option<String>)]
    campaign_id: Option<CampaignId>,
    /// Send only the events that have this `hotkey`.
    #[param(value_type = Option<String>)]
    hotkey: Option<Hotkey>,
    /// Send only the events that have this `submission_id`.
    #[param(value_type = Option<String>)]
    submission_id: Option<SubmissionId>,
    /// Begin after the event with this id, as the header `Last-Event-ID` does. With neither, the
    /// stream begins with the next change.
    after: Option<u64>,
}

impl Filter {
    /// What an event's data must hold.
    fn wanted(&self) -> Map<String, Value> {
        let mut wanted = Map::new();
        wanted.insert("campaign_id".into(), json!(self.campaign_id));
        wanted.insert("hotkey".into(), json!(self.hotkey));
        wanted.insert("submission_id".into(), json!(self.submission_id));
        wanted.retain(|_, value| !value.is_null());
        wanted
    }
}

/// Every change to a submission, a round or the weights, as server-sent events.
///
/// Each event has a rising number as its `id`, and JSON as its `data`. The node looks for changes
/// twice a second. It keeps the newest 10,000 events, also through a restart, so a client can
/// resume.
///
/// A `submission` event is sent when one changes its state. It has `submission_id`, `campaign_id`,
/// `hotkey`, `patch_hash`, `state`, `score`, `reason` and `unix_ms`.
///
/// A `round` event is sent when one opens, moves on or ends. It has `round_id`, `campaign_id`,
/// `ordinal`, `status`, `engine_starts`, `leader_changed` and `unix_ms`.
///
/// A `weights` event is sent when a vector is made, or changes its status. It has `number`,
/// `mechanism`, `epoch` and `status`.
///
/// A `gap` event has no fields. It says that some events which you asked for are gone, so read the
/// lists again.
#[utoipa::path(
    get, path = "/v1/events", tag = "events",
    params(Filter),
    responses((status = 200, content_type = "text/event-stream"))
)]
pub(super) async fn events(
    site: Shared,
    InQuery(filter): InQuery<Filter>,
    Extension(client): Extension<IpAddr>,
    headers: HeaderMap,
) -> Result<Sse<impl Stream<Item = std::result::Result<Event, Infallible>>>> {
    let Some(place) = site.reserve_a_stream(client) else {
        return Err(ApiError::new(
            StatusCode::TOO_MANY_REQUESTS,
            "too many streams are open",
        ));
    };
    let newest = site.ledger.newest_news()?;
    let resumed = last_event_id(&headers).or(filter.after);
    let after = resumed.map_or(newest, |resumed| resumed.min(newest));
    let feed = Feed {
        site: Arc::clone(&site.0),
        wanted: filter.wanted(),
        after,
        _place: place,
    };

    // With this id, a client that is cut off before any event still resumes at the right place.
    let opening = Event::default()
        .id(after.to_string())
        .retry(RECONNECT_AFTER);
    let later = stream::unfold(feed, Feed::next_batch).flat_map(stream::iter);
    let all = stream::iter([opening]).chain(later).map(Ok);
    Ok(Sse::new(all).keep_alive(KeepAlive::default()))
}

fn last_event_id(headers: &HeaderMap) -> Option<u64> {
    headers.get("last-event-id")?.to_str().ok()?.parse().ok()
}

/// One client's way through the ledger's news.
struct Feed {
    site: Arc<Site>,
    wanted: Map<String, Value>,
    /// The number of the last piece of news that has been read.
    after: u64,
    /// Held so that the stream counts against its client's limit.
    _place: Arc<IpAddr>,
}

impl Feed {
    async fn next_batch(mut self) -> Option<(Vec<Event>, Self)> {
        // A ledger that cannot be read ends the stream, and the client comes back.
        let batch = self.public_news().ok()?;
        if batch.is_empty() {
            tokio::time::sleep(LOOK_EVERY).await;
        } else {
            // A long backlog must not keep the server's one thread to itself.
            tokio::task::yield_now().await;
        }

        let mut sent = Vec::new();
        if batch
            .first()
            .is_some_and(|first| first.number > self.after + 1)
        {
            sent.push(Event::default().event("gap").data("{}"));
        }
        for news in &batch {
            if self.wants(news) {
                sent.push(event_of(news));
            }
            self.after = news.number;
        }
        Some((sent, self))
    }

    /// It ends before the first that the client wants and may not have yet, so that none is lost.
    fn public_news(&self) -> Result<Vec<News>> {
        let mut batch = Vec::new();
        for news in self.site.ledger.news_after(self.after, MOST_AT_ONCE)? {
            if self.wants(&news) && self.site.hides_news(&news)? {
                break;
            }
            batch.push(news);
        }
        Ok(batch)
    }

    fn wants(&self, news: &News) -> bool {
        self.wanted
            .iter()
            .all(|(key, value)| news.data[key] == *value)
    }
}

fn event_of(news: &News) -> Event {
    Event::default()
        .id(news.number.to_string())
        .event(&news.kind)
        .data(news.data.to_string())
}
