//! `/v1/events`: every change to a submission, a round or the weights, as server-sent events.

use std::convert::Infallible;
use std::net::IpAddr;
use std::time::Duration;

use axum::Extension;
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{Event, KeepAlive, Sse};
use futures::{Stream, StreamExt, stream};
use scrutineer_config::{CampaignId, Hotkey, SubmissionId};
use scrutineer_ledger::News;
use serde::Deserialize;
use serde_json::json;
use utoipa::IntoParams;

use crate::server::error::{ApiError, Asked, Result};
use crate::server::site::Shared;

const LOOK_EVERY: Duration = Duration::from_millis(500);
const MOST_AT_ONCE: usize = 200;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Filter {
    #[param(value_type = Option<String>)]
    campaign_id: Option<CampaignId>,
    #[param(value_type = Option<String>)]
    hotkey: Option<Hotkey>,
    #[param(value_type = Option<String>)]
    submission_id: Option<SubmissionId>,
    /// Begin after this event, as the header `Last-Event-ID` does. With neither, the stream begins now.
    after: Option<u64>,
}

/// A stream of `submission`, `round` and `weights` events. A `gap` says that some are no longer kept.
#[utoipa::path(get, path = "/v1/events", tag = "events", params(Filter), responses((status = 200, content_type = "text/event-stream")))]
pub(super) async fn events(
    site: Shared,
    Asked(filter): Asked<Filter>,
    Extension(client): Extension<IpAddr>,
    headers: HeaderMap,
) -> Result<Sse<impl Stream<Item = std::result::Result<Event, Infallible>>>> {
    let too_many = || ApiError::new(StatusCode::TOO_MANY_REQUESTS, "too many streams are open");
    let permit = site.place_for_a_stream(client).ok_or_else(too_many)?;
    let resumed = headers
        .get("last-event-id")
        .and_then(|id| id.to_str().ok()?.parse().ok())
        .or(filter.after);
    let after = site.ledger.newest_news()?.min(resumed.unwrap_or(u64::MAX));
    let wanted = [
        ("campaign_id", json!(filter.campaign_id)),
        ("hotkey", json!(filter.hotkey)),
        ("submission_id", json!(filter.submission_id)),
    ];

    let batches = stream::unfold((site, after, permit), move |(site, after, permit)| {
        let wanted = wanted.clone();
        async move {
            // A ledger that cannot be read ends the stream, and the client comes back.
            let news = site.ledger.news_after(after, MOST_AT_ONCE).ok()?;
            if news.is_empty() {
                tokio::time::sleep(LOOK_EVERY).await
            } else {
                tokio::task::yield_now().await
            }
            let gap = news
                .first()
                .filter(|first| first.number > after + 1)
                .map(|_| Event::default().event("gap").data("{}"));
            let is_wanted = |news: &&News| {
                wanted
                    .iter()
                    .all(|(key, value)| value.is_null() || news.data[key] == *value)
            };
            let event = |news: &News| {
                Event::default()
                    .id(news.number.to_string())
                    .event(&news.kind)
                    .data(news.data.to_string())
            };
            let events = Vec::from_iter(
                gap.into_iter()
                    .chain(news.iter().filter(is_wanted).map(event)),
            );
            Some((
                stream::iter(events),
                (site, news.last().map_or(after, |last| last.number), permit),
            ))
        }
    });
    let opening = Event::default()
        .id(after.to_string())
        .retry(Duration::from_secs(2));
    Ok(
        Sse::new(stream::iter([opening]).chain(batches.flatten()).map(Ok))
            .keep_alive(KeepAlive::default()),
    )
}
